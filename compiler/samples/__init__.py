"""What a user's sample inputs decide: the sizes to tune at, and each layer's precision."""
