"""Looks for a credential wherever the service keeps or prints anything."""

import psycopg
from psycopg import sql


def database_dump(service):
    """Every row of every table, as COPY writes it for pg_dump."""
    with psycopg.connect(service.settings["database_url"]) as connection, connection.cursor() as cursor:
        tables = cursor.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
        dump = bytearray()
        for (table,) in tables:
            with cursor.copy(sql.SQL("COPY {} TO STDOUT").format(sql.Identifier(table))) as rows:
                dump += b"".join(rows)
    return dump.decode()


def places_that_hold(service, value):
    places = {"database": database_dump(service).encode()}
    places |= {each.log.name: each.log.read_bytes() for each in (service.api, *service.workers)}
    spellings = value.encode(), value.encode().hex().encode()
    return [name for name, content in places.items() if any(each in content for each in spellings)]
