"""A temporary PostgreSQL cluster on loopback, from the machine's own installation."""

import itertools
import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.support.loopback import reserve_port
from zupflow.adapters.postgres import schema
from zupflow.adapters.postgres.connection import PostgresServer

SECRET_KEY = "dGhlIGtleSBvZiBhIHRocm93YXdheSBkYXRhYmFzZS4="
# PostgreSQL and its poolers refuse to run as root.
UNPRIVILEGED = {"user": "postgres", "group": "postgres"} if os.geteuid() == 0 else {}


def find_postgres_bin_directory():
    """Return the directory of PostgreSQL's programs, or None if it is not installed."""
    if not shutil.which("pg_config"):
        return None
    directory = subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True).stdout
    return Path(directory.strip()) if Path(directory.strip(), "initdb").exists() else None


class PostgresCluster:
    """Its databases belong to `zupflow`, an ordinary role. `postgres` is the superuser."""

    def __init__(self, directory, durable):
        self.directory = Path(directory)
        self.port = reserve_port()
        self.password = secrets.token_hex(12)
        self._durable = durable
        self._bin_directory = find_postgres_bin_directory()
        self._numbers = itertools.count(1)

    @classmethod
    @contextmanager
    def start_temporary(cls, *, durable=False):
        """Only a `durable` one syncs its commits, as a benchmark must."""
        with tempfile.TemporaryDirectory(prefix="zupflow-postgres-") as directory:
            cluster = cls(directory, durable)
            cluster._initialize_data_directory()
            cluster.start()
            try:
                cluster._create_role_and_template()
                yield cluster
            finally:
                if (cluster.directory / "data/postmaster.pid").exists():
                    cluster.stop()

    def start(self):
        self._run_program("pg_ctl", "start", "--wait", "-D", "data", "--log", "log")

    def stop(self, mode="immediate"):
        """`immediate` is a crash: the next start recovers from the write-ahead log."""
        self._run_program("pg_ctl", "stop", "--wait", "-D", "data", "--mode", mode)

    def url(self, database, user="zupflow"):
        return f"postgresql://{user}:{self.password}@127.0.0.1:{self.port}/{database}"

    def connect_as_superuser(self, url="/postgres"):
        """Connect to the database of `url` as a role that bypasses row-level security."""
        return psycopg.connect(self.url(url.rpartition("/")[2], "postgres"), autocommit=True)

    @contextmanager
    def database(self, *, migrated=True):
        """Yield the URL of a new database, and drop it afterwards."""
        name = f"test_{next(self._numbers)}"
        template = "migrated" if migrated else "template0"
        with self.connect_as_superuser() as session:
            session.execute(f"CREATE DATABASE {name} OWNER zupflow TEMPLATE {template}")
        try:
            yield self.url(name)
        finally:
            with self.connect_as_superuser() as session:
                session.execute(f"DROP DATABASE {name} WITH (FORCE)")

    def _initialize_data_directory(self):
        (self.directory / "password").write_text(self.password)
        if UNPRIVILEGED:
            for path in (self.directory, self.directory / "password"):
                shutil.chown(path, **UNPRIVILEGED)
        self._run_program(
            *("initdb", "-D", "data", "--username=postgres", "--pwfile=password", "--auth=md5"),
            *("--encoding=UTF8", "--locale=C", "--no-sync"),
        )
        with open(self.directory / "data/postgresql.conf", "a") as settings:
            settings.write(
                f"listen_addresses = '127.0.0.1'\nport = {self.port}\n"
                f"unix_socket_directories = ''\nfsync = {self._durable}\n"
            )

    def _create_role_and_template(self):
        with self.connect_as_superuser() as session:
            session.execute(f"CREATE ROLE zupflow LOGIN PASSWORD '{self.password}'")
            session.execute("CREATE DATABASE migrated OWNER zupflow")
        with PostgresServer(self.url("migrated")).open_transaction() as session:
            schema.apply_migrations(session)

    def _run_program(self, program, *arguments):
        result = subprocess.run(
            [self._bin_directory / program, *arguments],
            cwd=self.directory,
            capture_output=True,
            text=True,
            timeout=90,
            **UNPRIVILEGED,
        )
        assert result.returncode == 0, result.stderr


def build_postgres_settings(url):
    return {"database": url, "secret_key": SECRET_KEY}
