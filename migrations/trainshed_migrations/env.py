"""Alembic runs this, inside the transaction that `trainshed.store.schema` opened."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
