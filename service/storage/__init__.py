"""What a service keeps: models and their files, tokens, sessions and posted records."""
