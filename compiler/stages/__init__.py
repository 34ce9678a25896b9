"""The stages of a compile that follow partitioning. `pipeline` runs them in order."""
