"""A compiled model as a C library that needs no Python."""
