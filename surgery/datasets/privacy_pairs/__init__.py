"""The built-in privacy-pairs and harmless-images sets: questions about synthetic documents."""
