"""The graph's operators."""
