"""Tune and compile jobs. Only `coordinator` and `worker`, which run them, load DBOS."""
