"""Schedules: the order and shape of a kernel's loops, and the traces that record them."""
