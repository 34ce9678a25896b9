"""Programs for working on Tunewell. None is installed."""
