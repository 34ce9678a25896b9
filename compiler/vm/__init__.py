"""The VM dialect, which has explicit memory, and its compilation to a program's entry point."""
