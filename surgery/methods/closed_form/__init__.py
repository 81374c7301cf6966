"""`method: memit` and `method: alphaedit`: closed-form weight updates."""
