import pytest
import trio

from bench.pages import measure_slowest_pages


@pytest.mark.sqlite
def test_benchmark_reaches_every_list_and_page():
    """It finds them itself, so a new one that needs an id or a filter must be provided for."""
    slowest_pages = trio.run(measure_slowest_pages, 100)
    assert [kind for kind, (_, _, count) in slowest_pages.items() if count > 100] == [
        "API list",
        "Console page",
    ]
