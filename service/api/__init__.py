"""The HTTP API: its routes, their JSON, and who may call them."""
