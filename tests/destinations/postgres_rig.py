import contextlib

from pcdc_async.conformance import Rig


class PostgresRig(Rig):
    """A database of its own, and a user who may only make tables there."""

    handler = "postgres"

    def __init__(self, server):
        self.server, self.name = server, server.new_database()
        self.sql(
            f"CREATE USER {self.name} PASSWORD 'sesame'",
            f"GRANT USAGE, CREATE ON SCHEMA public TO {self.name}",
        )

    def sql(self, *statements):
        return self.server.sql(*statements, database=self.name)

    def options(self):
        return {"url": self.server.url(self.name, f"{self.name}:sesame")}

    def shared_options(self, table):
        return self.options() | {"table": table}

    def rows(self, table):
        return self.sql(f'SELECT * FROM "{table}"')

    def tamper(self, table, changed, removed, added):
        self.sql(
            f"UPDATE {table} SET v = -1 WHERE id = {changed}",
            f"UPDATE {table} SET id = {added} WHERE id = {removed}",
        )

    def drop(self, table):
        self.sql(f"DROP TABLE {table}")

    def make_foreign(self, table):
        self.sql(
            f"SET ROLE {self.name}",
            f"CREATE TABLE {table} (id bigint PRIMARY KEY, v integer)",
            f"INSERT INTO {table} VALUES (1000)",
        )

    def outage(self):
        return self.server.down()

    @contextlib.contextmanager
    def refusing(self):
        """This is what hosting services do when the disk is nearly full."""
        self.server.sql(
            f"ALTER DATABASE {self.name} SET default_transaction_read_only = on",
            "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity "
            f"WHERE usename = '{self.name}'",
        )
        try:
            yield
        finally:
            self.server.sql(f"ALTER DATABASE {self.name} RESET default_transaction_read_only")
