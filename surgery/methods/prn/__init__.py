"""PRN-Edit: locate the risk nodes of each subject, and train an FFN with gradients gated by them."""
