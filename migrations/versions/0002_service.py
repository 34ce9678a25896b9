"""The service: tokens, models, jobs and processes."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "tokens",
        sa.Column("id", sa.String(16), primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("role", sa.String(8), nullable=False),
        sa.Column("hash", sa.String(64), nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("revoked", sa.Double),
    )
    op.create_index("tokens_by_hash", "tokens", ["hash"], unique=True)

    op.create_table(
        "models",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("file", sa.String(64), nullable=False),
        sa.Column("signature", sa.Text, nullable=False),
    )

    op.create_table(
        "model_blobs",
        sa.Column(
            "model", sa.String(64), sa.ForeignKey("models.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("blob", sa.String(64), primary_key=True),
    )
    op.create_index("model_blobs_by_blob", "model_blobs", ["blob"])

    op.create_table(
        "jobs",
        sa.Column("key", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("id", sa.String(16), nullable=False),
        sa.Column("kind", sa.String(8), nullable=False),
        sa.Column("model", sa.String(64), nullable=False),
        sa.Column("request", sa.Text, nullable=False),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("target", sa.Text),
        sa.Column("waiting", sa.Text),
        sa.Column("waiting_since", sa.Double),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("started", sa.Double),
        sa.Column("finished", sa.Double),
        sa.Column("elapsed", sa.Double, nullable=False),
        sa.Column("trials", sa.BigInteger, nullable=False),
        sa.Column("failed", sa.BigInteger, nullable=False),
        sa.Column("kernels", sa.Text, nullable=False),
        sa.Column("error", sa.Text),
        sa.Column("report", sa.Text),
        sa.Column("artifact", sa.String(64)),
        sa.Column("last_event", sa.Integer, nullable=False),
        sa.Column("settled", sa.Boolean, nullable=False),
    )
    op.create_index("jobs_by_id", "jobs", ["id"], unique=True)
    op.create_index("jobs_by_state", "jobs", ["state"])
    op.create_index("jobs_by_model", "jobs", ["model"])
    op.create_index("jobs_by_settled", "jobs", ["settled"])

    op.create_table(
        "job_events",
        sa.Column("job", sa.String(16), primary_key=True),
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("kind", sa.String(16), nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("data", sa.Text, nullable=False),
    )

    op.create_table(
        "rounds",
        sa.Column("id", sa.String(48), primary_key=True),
        sa.Column("job", sa.String(16), nullable=False),
        sa.Column("wave", sa.Integer, nullable=False),
        sa.Column("tasks", sa.Text),
        sa.Column("elapsed_before", sa.Double, nullable=False),
        sa.Column("max_seconds", sa.Double, nullable=False),
        sa.Column("max_trials", sa.BigInteger),
        sa.Column("seconds", sa.Double, nullable=False),
        sa.Column("trials", sa.BigInteger, nullable=False),
        sa.Column("failed", sa.BigInteger, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("done", sa.Boolean, nullable=False),
    )
    op.create_index("rounds_by_wave", "rounds", ["job", "wave"])

    op.create_table(
        "claims",
        sa.Column("target", sa.Text, primary_key=True),
        sa.Column("workload", sa.String(64), primary_key=True),
        sa.Column("job", sa.String(16), nullable=False),
        sa.Column("wave", sa.Integer, nullable=False),
    )

    op.create_table(
        "processes",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("target", sa.Text),
        sa.Column("started", sa.Double, nullable=False),
        sa.Column("heartbeat", sa.Double, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
    )
