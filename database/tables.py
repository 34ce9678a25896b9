"""The tables as the newest migration leaves them. Only migrations create them.

Long ids are stored once and joined by integer `key`, which keeps the records' indexes small.
JSON is kept as text, so that one damaged row cannot fail a whole query.
"""

import sqlalchemy as sa

REVISION = "0004"
OLDEST_READABLE = "0001"
# A database that may not be written cannot migrate. Before this revision, reading it takes these in
# place of the columns that the records gained then.
RECORDS_REVISION = "0003"
EARLIER_COLUMNS = {
    "dated": "{records}.created",
    "promoted": "CASE WHEN {records}.final THEN {records}.created END",
    "evidence": "CAST(NULL AS TEXT)",
}

metadata = sa.MetaData()
version = sa.table("alembic_version", sa.column("version_num", sa.String))
_KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

workloads = sa.Table(
    "workloads",
    metadata,
    sa.Column("key", _KEY, primary_key=True),
    sa.Column("hash", sa.String(64), nullable=False),
    sa.Column("anchor", sa.String(64), nullable=False),
    sa.Column("family", sa.String(64), nullable=False),
    sa.Column("extents", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("flops", sa.Double, nullable=False),
    sa.Column("function", sa.Text, nullable=False),
    sa.Index("workloads_by_hash", "hash", unique=True),
    sa.Index("workloads_by_anchor", "anchor", "hash"),
    sa.Index("workloads_by_family", "family"),
)

targets = sa.Table(
    "targets",
    metadata,
    sa.Column("key", _KEY, primary_key=True),
    sa.Column("machine", sa.Text, nullable=False),
    sa.Column("threads", sa.Integer, nullable=False),
    sa.Column("arch", sa.Text, nullable=False),
    sa.Column("cpu", sa.Text, nullable=False),
    sa.Column("features", sa.Text, nullable=False),
    sa.Column("cpu_model", sa.Text, nullable=False),
    sa.Index("targets_by_machine", "machine", "threads", unique=True),
)

records = sa.Table(
    "records",
    metadata,
    sa.Column("id", sa.String(64), primary_key=True),
    sa.Column("workload_key", _KEY, sa.ForeignKey("workloads.key"), nullable=False),
    sa.Column("target_key", _KEY, sa.ForeignKey("targets.key"), nullable=False),
    sa.Column("derived_from", sa.String(64), sa.ForeignKey("records.id", ondelete="CASCADE")),
    sa.Column("timing_version", sa.Integer, nullable=False),
    sa.Column("dims", sa.Text, nullable=False),
    sa.Column("status", sa.String(16), nullable=False),
    sa.Column("seconds", sa.Double),  # the median, and NULL unless the status is ok
    sa.Column("final", sa.Boolean, nullable=False),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("compiler_version", sa.Text, nullable=False),
    sa.Column("author", sa.Text, nullable=False),
    sa.Column("error", sa.Text),
    sa.Column("arg_types", sa.Text, nullable=False),
    sa.Column("run_secs", sa.Text, nullable=False),
    sa.Column("trace", sa.Text, nullable=False),
    # The next two are by the database's clock. If NULL, the date is `created`.
    sa.Column("dated", sa.Double),  # its arrival, if it claims to be created after that
    sa.Column("promoted", sa.Double),  # when it became the incumbent, if it ever did
    sa.Column("evidence", sa.Text),
    sa.Index("records_in_pages", "workload_key", "seconds", "id"),
)
record_date = sa.func.coalesce(records.c.dated, records.c.created)

# Rows move here from `records`, and back, so that no lookup needs to think of them.
withdrawn_records = sa.Table(
    "withdrawn_records",
    metadata,
    *(sa.Column(c.name, c.type, primary_key=c.primary_key, nullable=c.nullable) for c in records.c),
)


def _index_some(name: str, where: sa.ColumnElement[bool], *columns: str, unique: bool) -> None:
    keys = [records.c[column] for column in columns]
    sa.Index(name, *keys, unique=unique, sqlite_where=where, postgresql_where=where)


_GROUP = ("workload_key", "target_key", "timing_version", "dims")
_index_some("records_by_time", records.c.derived_from.is_(None), *_GROUP, "seconds", unique=False)
_index_some("incumbents", records.c.promoted.is_not(None), *_GROUP, "promoted", unique=False)
_index_some(
    "dummy_entries",
    records.c.derived_from.is_not(None),
    "derived_from",
    "workload_key",
    unique=True,
)
