"""`method: attention_mask`: hide entities in the context by scaling their attention values."""
