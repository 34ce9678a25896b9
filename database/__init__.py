"""Stores of workloads and their measured records."""

from tunewell.database.memory import MemoryStore
from tunewell.database.opening import DatabaseSpec, Upgrade, open_sql, open_store, upgrade
from tunewell.database.sql import SqlStore
from tunewell.database.store import Database, Stats, TargetStats

__all__ = [
    "Database",
    "DatabaseSpec",
    "MemoryStore",
    "SqlStore",
    "Stats",
    "TargetStats",
    "Upgrade",
    "open_sql",
    "open_store",
    "upgrade",
]
