"""Stores of workloads and their measured records."""

from tunewell.database.memory import MemoryStore
from tunewell.database.opening import DatabaseSpec, Upgrade, open_store, upgrade
from tunewell.database.store import Database, Stats, TargetStats

__all__ = [
    "Database",
    "DatabaseSpec",
    "MemoryStore",
    "Stats",
    "TargetStats",
    "Upgrade",
    "open_store",
    "upgrade",
]
