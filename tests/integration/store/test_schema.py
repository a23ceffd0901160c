import pytest
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from tests.support.rig import race
from trainshed.domain.errors import TrainshedError
from trainshed.store import schema
from trainshed.store.database import Database
from trainshed.store.tables import Base


def test_the_migrations_build_exactly_the_tables(backend):
    with backend.transaction() as tx:
        context = MigrationContext.configure(tx.connection(), opts={"compare_server_default": True})
        assert compare_metadata(context, Base.metadata) == []


def test_the_listed_revisions_are_alembics():
    config = Config()
    config.set_main_option("script_location", schema.SCRIPTS)
    newest_first = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
    assert tuple(reversed(newest_first)) == schema.REVISIONS


def test_an_empty_database_is_refused_until_it_is_migrated(postgres):
    database = Database(postgres.create_database(), 60)
    with pytest.raises(TrainshedError, match="trainshed migrate"):
        schema.require_current(database)
    race(2, lambda _: schema.migrate(database))
    schema.require_current(database)
    database.engine.dispose()


@pytest.mark.parametrize("use", [schema.require_current, schema.migrate])
def test_a_newer_schema_is_refused(rig, backend, use):
    rig.sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(TrainshedError, match="newer Trainshed"):
        use(backend.database)
