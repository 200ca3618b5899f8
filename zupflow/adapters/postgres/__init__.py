"""The PostgreSQL adapter, for several nodes. Its submodules need the `postgres` extra."""

from importlib.util import find_spec

from zupflow import logs
from zupflow.core.errors import StartupError

MAX_CONNECTIONS_PER_NODE = 14


def is_postgres_url(database: str) -> bool:
    """Return whether `database` is a PostgreSQL URL rather than a file path.

    Raises:
        StartupError: It is another kind of URL or a connection string. Errors about a file quote
            its path, which would disclose the password.
    """
    if database.startswith(("postgresql://", "postgres://")):
        return True
    if "://" in database or "password=" in database:
        raise StartupError("Name a database by a file's path, or a URL that begins postgresql://.")
    return False


def validate_setup(*, has_key: bool = True) -> None:
    """Raise `StartupError` if the `postgres` extra is not installed or `has_key` is false."""
    if not (find_spec("psycopg") and find_spec("greenback")):
        raise StartupError(
            "PostgreSQL needs Zupflow's `postgres` extra. In Zupflow's directory, run: "
            "pip install '.[postgres]'"
        )
    if not has_key:
        raise StartupError(
            "On PostgreSQL, set ZUPFLOW_SECRET_KEY to the same key on every node. Make one with "
            "`openssl rand -base64 32`, or after `zupflow database copy` use the .key file's."
        )


def warn_if_connections_exceed_limit(url: str, node_count: int) -> None:
    """Log a warning if `node_count` busy nodes can open more connections than `url` accepts."""
    from zupflow.adapters.postgres.connection import PostgresServer

    with PostgresServer(url).open_transaction() as session:
        [(available_count,)] = session.execute(
            "SELECT current_setting('max_connections')::int"
            " - current_setting('superuser_reserved_connections')::int"
        )
    if (required_count := node_count * MAX_CONNECTIONS_PER_NODE) > available_count:
        logs.warning(
            "database.too_few_connections",
            required=required_count,
            available=available_count,
            remedy="Raise PostgreSQL's max_connections, or lower --workers.",
        )
