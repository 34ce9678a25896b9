"""Workloads, their tuning records, and how a compile finds the best ones."""
