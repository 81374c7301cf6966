"""Builders of forget and retain examples."""
