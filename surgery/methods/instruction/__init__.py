"""`method: instruction`: add a sentence to the chat template."""
