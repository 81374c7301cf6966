"""Editing methods: their spec fields and how each is fitted."""
