"""Misses and who wants them, jobs' parents, sizes and measured results, and the health check."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("identity", sa.Column("checked", sa.Double))
    op.add_column("jobs", sa.Column("parent", sa.String(16)))
    op.add_column("jobs", sa.Column("sizes", sa.Text))
    op.add_column("jobs", sa.Column("measured", sa.Text))
    op.create_index("jobs_by_parent", "jobs", ["parent"])
    op.create_table(
        "misses",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("state", sa.String(8), nullable=False),
        sa.Column("cpu_model", sa.String(64), nullable=False),
        sa.Column("target_id", sa.Text, nullable=False),
        sa.Column("wanted", sa.Double, nullable=False),
        sa.Column("batch", sa.String(32)),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("reported", sa.Double, nullable=False),
        sa.Column("workload", sa.String(64), nullable=False),
        sa.Column("sizes", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("error", sa.Text),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("function", sa.Text, nullable=False),
    )
    op.create_index("misses_in_line", "misses", ["state", "target_id", "wanted"])
    op.create_index("misses_by_cpu", "misses", ["state", "cpu_model", "wanted"])
    op.create_index("misses_by_batch", "misses", ["batch"])
    op.create_table(
        "wishes",
        sa.Column(
            "miss", sa.String(64), sa.ForeignKey("misses.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("author", sa.Text, primary_key=True),
        sa.Column("share", sa.Double, nullable=False),
    )
