"""`method: ffn_mask`: multiply the FFN's output elementwise."""
