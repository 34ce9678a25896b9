"""The database's id, the dashboard's sessions, where a server keeps the token that it made, and
records' dates, promotions, evidence and withdrawal."""

import secrets
import time

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    identity = op.create_table("identity", sa.Column("id", sa.String(32), primary_key=True))
    op.bulk_insert(identity, [{"id": secrets.token_hex(16)}])

    op.add_column("tokens", sa.Column("kept_in", sa.Text))

    op.create_table(
        "sessions",
        sa.Column("hash", sa.String(64), primary_key=True),
        sa.Column("token", sa.String(16), sa.ForeignKey("tokens.id"), nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
    )

    _add_promotions()
    _add_withdrawal()


def _add_promotions() -> None:
    """The newest final record was the incumbent. One from the future no longer is, nor one that
    takes over twice as long as most of the records that it ranks against.
    """
    op.add_column("records", sa.Column("dated", sa.Double))
    op.add_column("records", sa.Column("promoted", sa.Double))
    op.add_column("records", sa.Column("evidence", sa.Text))
    for statement in (
        "UPDATE records SET dated = :now WHERE created > :now",
        """UPDATE records SET promoted = created WHERE final AND created <= :now AND 0 < (
            SELECT sum(CASE WHEN 2 * other.seconds < records.seconds THEN -1 ELSE 1 END)
            FROM records AS other
            WHERE (other.workload_key, other.target_key, other.timing_version, other.dims)
                = (records.workload_key, records.target_key, records.timing_version, records.dims)
                AND other.derived_from IS NULL AND other.seconds >= 0
        )""",
    ):
        op.execute(sa.text(statement).bindparams(now=time.time()))
    op.drop_index("final_records", "records")
    columns = ["workload_key", "target_key", "timing_version", "dims", "promoted"]
    where = sa.text("promoted IS NOT NULL")
    op.create_index("incumbents", "records", columns, sqlite_where=where, postgresql_where=where)


def _add_withdrawal() -> None:
    key = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.create_table(
        "withdrawn_records",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("workload_key", key, nullable=False),
        sa.Column("target_key", key, nullable=False),
        sa.Column("derived_from", sa.String(64)),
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
        sa.Column("dated", sa.Double),
        sa.Column("promoted", sa.Double),
        sa.Column("evidence", sa.Text),
    )
