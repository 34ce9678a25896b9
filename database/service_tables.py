"""The service's tables, as the newest migration leaves them. Times are Unix times."""

import sqlalchemy as sa

from tunewell.database.tables import metadata

# One row. A data folder is marked with the id of the database whose files it holds.
identity = sa.Table(
    "identity",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("checked", sa.Double),  # The health check writes here.
)

tokens = sa.Table(
    "tokens",
    metadata,
    sa.Column("id", sa.String(16), primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("role", sa.String(8), nullable=False),
    sa.Column("hash", sa.String(64), nullable=False),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("revoked", sa.Double),
    sa.Column("kept_in", sa.Text),  # the host and file of its secret, if a server made it
    sa.Index("tokens_by_hash", "hash", unique=True),
)

# The dashboard's sign-ins, by the hashes of their cookies.
sessions = sa.Table(
    "sessions",
    metadata,
    sa.Column("hash", sa.String(64), primary_key=True),
    sa.Column("token", sa.String(16), sa.ForeignKey("tokens.id"), nullable=False),
    sa.Column("expires", sa.Double, nullable=False),
)

models = sa.Table(
    "models",
    metadata,
    sa.Column("id", sa.String(64), primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("author", sa.Text, nullable=False),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("file", sa.String(64), nullable=False),
    sa.Column("signature", sa.Text, nullable=False),
)

model_blobs = sa.Table(
    "model_blobs",
    metadata,
    sa.Column(
        "model", sa.String(64), sa.ForeignKey("models.id", ondelete="CASCADE"), primary_key=True
    ),
    sa.Column("blob", sa.String(64), primary_key=True),
    sa.Index("model_blobs_by_blob", "blob"),
)

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("key", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
    sa.Column("id", sa.String(16), nullable=False),
    sa.Column("kind", sa.String(8), nullable=False),
    sa.Column("model", sa.String(64), nullable=False),  # A job outlasts its model.
    sa.Column("request", sa.Text, nullable=False),
    sa.Column("author", sa.Text, nullable=False),
    sa.Column("state", sa.String(16), nullable=False),
    sa.Column("target", sa.Text),
    sa.Column("waiting", sa.Text),  # why no worker can serve it
    sa.Column("waiting_since", sa.Double),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("started", sa.Double),
    sa.Column("finished", sa.Double),
    sa.Column("elapsed", sa.Double, nullable=False, default=0.0),
    sa.Column("trials", sa.BigInteger, nullable=False, default=0),
    sa.Column("failed", sa.BigInteger, nullable=False, default=0),
    sa.Column("kernels", sa.Text, nullable=False, default="{}"),  # each one's progress, by key
    sa.Column("error", sa.Text),
    sa.Column("report", sa.Text),
    sa.Column("artifact", sa.String(64)),
    sa.Column("last_event", sa.Integer, nullable=False, default=0),
    # True once it has ended and none of its workflows can run any more.
    sa.Column("settled", sa.Boolean, nullable=False, default=False),
    sa.Column("parent", sa.String(16)),  # the job for several targets that it is a part of
    sa.Column("sizes", sa.Text),  # each size's dims and kernels, as `jobs/figures.py` reads them
    sa.Column("measured", sa.Text),
    sa.Index("jobs_by_parent", "parent"),
    sa.Index("jobs_by_id", "id", unique=True),
    sa.Index("jobs_by_state", "state"),
    sa.Index("jobs_by_model", "model"),
    sa.Index("jobs_by_settled", "settled"),
)

job_events = sa.Table(
    "job_events",
    metadata,
    sa.Column("job", sa.String(16), primary_key=True),
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("kind", sa.String(16), nullable=False),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("data", sa.Text, nullable=False),
)

shards = sa.Table(
    "rounds",
    metadata,
    sa.Column("id", sa.String(48), primary_key=True),
    sa.Column("job", sa.String(16), nullable=False),
    sa.Column("wave", sa.Integer, nullable=False),
    sa.Column("tasks", sa.Text),  # NULL once the job has ended
    sa.Column("elapsed_before", sa.Double, nullable=False),
    sa.Column("max_seconds", sa.Double, nullable=False),
    sa.Column("max_trials", sa.BigInteger),
    sa.Column("seconds", sa.Double, nullable=False, default=0.0),
    sa.Column("trials", sa.BigInteger, nullable=False, default=0),
    sa.Column("failed", sa.BigInteger, nullable=False, default=0),
    sa.Column("attempt", sa.Integer, nullable=False, default=0),
    sa.Column("done", sa.Boolean, nullable=False, default=False),
    sa.Index("rounds_by_wave", "job", "wave"),
)

# Who is tuning a workload now. `workload` is its hash, or a digest of that and its sizes.
claims = sa.Table(
    "claims",
    metadata,
    sa.Column("target", sa.Text, primary_key=True),
    sa.Column("workload", sa.String(64), primary_key=True),
    sa.Column("job", sa.String(16), nullable=False),
    sa.Column("wave", sa.Integer, nullable=False),
)

# Servers and workers. Only a worker has a target, whose threads are its cores.
processes = sa.Table(
    "processes",
    metadata,
    sa.Column("id", sa.String(64), primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("target", sa.Text),
    sa.Column("started", sa.Double, nullable=False),
    sa.Column("heartbeat", sa.Double, nullable=False),
    sa.Column("expires", sa.Double, nullable=False),
)

# Workloads that compiles found no record for, each at some sizes on one target. A row goes once
# it has been tuned. The long columns are last, so that SQLite reads the others without them.
misses = sa.Table(
    "misses",
    metadata,
    sa.Column("id", sa.String(64), primary_key=True),
    sa.Column("state", sa.String(8), nullable=False),
    sa.Column("cpu_model", sa.String(64), nullable=False),  # its digest
    sa.Column("target_id", sa.Text, nullable=False),
    sa.Column("wanted", sa.Double, nullable=False),  # the sum of its wishes' shares
    sa.Column("batch", sa.String(32)),  # the workflow that is tuning it
    sa.Column("failures", sa.Integer, nullable=False),
    sa.Column("reported", sa.Double, nullable=False),  # the last time, or when it last failed
    sa.Column("workload", sa.String(64), nullable=False),
    sa.Column("sizes", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("error", sa.Text),
    sa.Column("target", sa.Text, nullable=False),
    sa.Column("function", sa.Text, nullable=False),
    sa.Index("misses_in_line", "state", "target_id", "wanted"),
    sa.Index("misses_by_cpu", "state", "cpu_model", "wanted"),
    sa.Index("misses_by_batch", "batch"),
)

# Who wants a miss, and the largest share that it has had in one of their models.
wishes = sa.Table(
    "wishes",
    metadata,
    sa.Column(
        "miss", sa.String(64), sa.ForeignKey("misses.id", ondelete="CASCADE"), primary_key=True
    ),
    sa.Column("author", sa.Text, primary_key=True),
    sa.Column("share", sa.Double, nullable=False),
)
