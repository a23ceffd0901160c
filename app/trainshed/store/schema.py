"""Migrating the database, and refusing one that this version does not fit."""

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import text

from trainshed.domain.errors import TrainshedError
from trainshed.store.database import Database, Lock, Transaction


def alembic_config(transaction: Transaction) -> Config:
    config = Config(attributes={"connection": transaction.connection()})
    config.set_main_option("script_location", "trainshed_migrations:.")
    return config


def migrate(database: Database) -> None:
    with database.transaction() as transaction:
        transaction.execute(text("SET LOCAL lock_timeout = 0"))
        transaction.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
        transaction.lock(Lock.MIGRATION)
        if not _is_current(transaction):
            command.upgrade(alembic_config(transaction), "head")


def require_current(database: Database) -> None:
    with database.transaction() as transaction:
        if not _is_current(transaction):
            raise TrainshedError("The database's schema is missing or old. Run `trainshed migrate`.")


def _is_current(transaction: Transaction) -> bool:
    scripts = ScriptDirectory.from_config(alembic_config(transaction))
    revision = MigrationContext.configure(transaction.connection()).get_current_revision()
    if revision is not None and revision not in {script.revision for script in scripts.walk_revisions()}:
        raise TrainshedError(f"The database has schema {revision}, from a newer Trainshed. Upgrade this one.")
    return revision == scripts.get_current_head()
