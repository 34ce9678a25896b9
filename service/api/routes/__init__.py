"""The HTTP routes. A function's docstring is its description in the OpenAPI schema."""
