"""Stores of workloads and their measured records."""

from tunewell.database.memory import MemoryStore
from tunewell.database.opening import DatabaseSpec, Upgrade, open_sql, open_store, union, upgrade
from tunewell.database.pruning import Pruned, prune
from tunewell.database.sql import SqlStore
from tunewell.database.store import Database, Stats, TargetStats
from tunewell.database.transfer import Exported, Imported, export_records, import_records
from tunewell.database.withdrawal import withdraw

__all__ = [
    "Database",
    "DatabaseSpec",
    "Exported",
    "Imported",
    "MemoryStore",
    "Pruned",
    "SqlStore",
    "Stats",
    "TargetStats",
    "Upgrade",
    "export_records",
    "import_records",
    "open_sql",
    "open_store",
    "prune",
    "union",
    "upgrade",
    "withdraw",
]
