"""Alembic revisions: the only way that tables come to exist."""
