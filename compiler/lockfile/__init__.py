"""Lock files: a compile's decisions as text, from which it is repeated with no database."""
