"""Stores of workloads and their measured records."""

from tunewell.database.memory import MemoryStore
from tunewell.database.opening import DatabaseSpec, open_sql, open_store, union, upgrade
from tunewell.database.pruning import prune
from tunewell.database.sql import SqlStore
from tunewell.database.transfer import export_records, import_records
from tunewell.database.withdrawal import withdraw

__all__ = [
    "DatabaseSpec",
    "MemoryStore",
    "SqlStore",
    "export_records",
    "import_records",
    "open_sql",
    "open_store",
    "prune",
    "union",
    "upgrade",
    "withdraw",
]
