"""Migrating the database, and refusing one that this version does not fit."""

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import text

from trainshed.domain.errors import TrainshedError
from trainshed.store.database import Database, Lock, Transaction

VERSION_TABLE = "alembic_version"


def migrate(database: Database) -> None:
    with database.transaction() as transaction:
        transaction.execute(text("SET LOCAL lock_timeout = 0"))
        transaction.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
        transaction.lock(Lock.MIGRATION)
        if not _is_current(transaction):
            upgrade(transaction, "head")


def upgrade(transaction: Transaction, revision: str) -> None:
    config = _config()
    config.attributes["connection"] = transaction.connection()
    command.upgrade(config, revision)


def require_current(database: Database) -> None:
    with database.transaction() as transaction:
        if not _is_current(transaction):
            raise TrainshedError("The database's schema is missing or old. Run `trainshed migrate`.")


def require_known(revision: str, holder: str) -> None:
    if revision not in {
        script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions()
    }:
        raise TrainshedError(f"{holder} has schema {revision}, from a newer Trainshed. Upgrade this one.")


def head() -> str:
    [revision] = ScriptDirectory.from_config(_config()).get_heads()
    return revision


def _is_current(transaction: Transaction) -> bool:
    revision = MigrationContext.configure(transaction.connection()).get_current_revision()
    if revision is not None:
        require_known(revision, "The database")
    return revision == head()


def _config() -> Config:
    config = Config()
    config.set_main_option("script_location", "trainshed_migrations:.")
    return config
