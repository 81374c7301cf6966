"""`method: dinm`: train one block's down-projection."""
