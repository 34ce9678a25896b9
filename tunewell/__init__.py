"""Tunewell: an auto-tuning tensor compiler for CPUs."""
