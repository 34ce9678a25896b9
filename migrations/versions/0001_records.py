"""Workloads, targets and records."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

# SQLite numbers rows by itself only in a column that is spelled INTEGER.
_KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "workloads",
        sa.Column("key", _KEY, primary_key=True),
        sa.Column("hash", sa.String(64), nullable=False),
        sa.Column("anchor", sa.String(64), nullable=False),
        sa.Column("family", sa.String(64), nullable=False),
        sa.Column("extents", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("flops", sa.Double, nullable=False),
        sa.Column("function", sa.Text, nullable=False),
    )
    op.create_index("workloads_by_hash", "workloads", ["hash"], unique=True)
    op.create_index("workloads_by_anchor", "workloads", ["anchor", "hash"])
    op.create_index("workloads_by_family", "workloads", ["family"])

    op.create_table(
        "targets",
        sa.Column("key", _KEY, primary_key=True),
        sa.Column("machine", sa.Text, nullable=False),
        sa.Column("threads", sa.Integer, nullable=False),
        sa.Column("arch", sa.Text, nullable=False),
        sa.Column("cpu", sa.Text, nullable=False),
        sa.Column("features", sa.Text, nullable=False),
        sa.Column("cpu_model", sa.Text, nullable=False),
    )
    op.create_index("targets_by_machine", "targets", ["machine", "threads"], unique=True)

    op.create_table(
        "records",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("workload_key", _KEY, sa.ForeignKey("workloads.key"), nullable=False),
        sa.Column("target_key", _KEY, sa.ForeignKey("targets.key"), nullable=False),
        sa.Column("derived_from", sa.String(64), sa.ForeignKey("records.id", ondelete="CASCADE")),
        sa.Column("timing_version", sa.Integer, nullable=False),
        sa.Column("dims", sa.Text, nullable=False),
        sa.Column("status", sa.String(16), nullable=False),
        sa.Column("seconds", sa.Double),
        sa.Column("final", sa.Boolean, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("compiler_version", sa.Text, nullable=False),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("error", sa.Text),
        sa.Column("arg_types", sa.Text, nullable=False),
        sa.Column("run_secs", sa.Text, nullable=False),
        sa.Column("trace", sa.Text, nullable=False),
    )
    group = ["workload_key", "target_key", "timing_version", "dims"]
    measured = sa.column("derived_from").is_(None)
    _partial_index("records_by_time", [*group, "seconds"], measured)
    _partial_index(
        "final_records", [*group, "created"], sa.column("final", sa.Boolean) == sa.true()
    )
    _partial_index("dummy_entries", ["derived_from", "workload_key"], ~measured, unique=True)
    op.create_index("records_in_pages", "records", ["workload_key", "seconds", "id"])


def _partial_index(
    name: str, columns: list[str], where: sa.ColumnElement[bool], unique: bool = False
) -> None:
    op.create_index(
        name, "records", columns, unique=unique, sqlite_where=where, postgresql_where=where
    )
