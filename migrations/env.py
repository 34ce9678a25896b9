"""Alembic runs this on a connection whose transaction the caller has begun and will end."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
