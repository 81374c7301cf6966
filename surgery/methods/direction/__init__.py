"""Adding a vector to blocks' outputs, or projecting one out."""
