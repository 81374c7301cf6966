"""Saving, loading, attaching and merging patches."""
