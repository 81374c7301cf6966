"""Built-in data sets and prompt templates."""
