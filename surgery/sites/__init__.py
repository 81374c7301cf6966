"""Selecting the layers and tokens at which an edit applies."""
