"""The dialect with explicit memory, between a partitioned graph and a program's entry point."""
