"""Selective fine-tuning: find the few weights that hold a model's entities, and train only those."""
