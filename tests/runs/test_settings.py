import pytest

from zupflow.core.errors import StartupError
from zupflow.core.settings import Settings


@pytest.mark.parametrize(
    ("name", "value", "hint"),
    [
        ("DATABSE", "a.db", "Did you mean ZUPFLOW_DATABASE"),
        ("DATABASE_URL", "postgresql://me:hidden@db/z", "Did you mean ZUPFLOW_DATABASE"),
        ("RETAIN_RUN_DAYS", "7", "Did you mean ZUPFLOW_RETAIN_RUNS_DAYS"),
        ("identity", "oidc", "Did you mean ZUPFLOW_IDENTITY"),
        ("DATABASE", ":memory:", "file's path"),
        ("PUBLIC_URL", "hidden.example", "whole URL"),
        ("LOG_LEVEL", "loud", "one of: debug"),
    ],
)
def test_invalid_setting_stops_startup_with_name_and_hint(name, value, hint):
    with pytest.raises(StartupError, match=f"ZUPFLOW_{name} .*{hint}") as exception_info:
        Settings.read({f"ZUPFLOW_{name}": value})
    assert "hidden" not in str(exception_info.value)


def test_uppercase_values_and_unrelated_variables_are_accepted():
    unrelated_variables = (
        "URL",
        "API_KEY",
        "PORT",
        "SERVICE_HOST",
        "DATABASE_PORT",
        "TEST_NO_SKIPS",
    )
    environ = {f"ZUPFLOW_{name}": "INFO" for name in (*unrelated_variables, "LOG_LEVEL")}
    assert Settings.read(environ) == Settings()
