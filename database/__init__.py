"""Stores of workloads and their measured records."""
