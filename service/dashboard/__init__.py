"""The dashboard. Its pages only read; their scripts change things through the API."""
