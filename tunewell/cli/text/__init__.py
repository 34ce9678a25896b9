"""What lies between a person's text and a decoder's tokens, for `tunewell generate`."""
