"""The layer of the team service. It may import every other layer, and none imports it."""
