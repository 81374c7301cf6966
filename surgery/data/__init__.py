"""Users' tables and images, and the built-in data sets."""
