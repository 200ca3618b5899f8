"""`LazyUrlMap` matches requests exactly as a fully compiled Werkzeug map does."""

import re
from types import SimpleNamespace

from quart.routing import QuartMap
from werkzeug.exceptions import HTTPException

from zupflow.api.framework.url_map import LazyUrlMap


def match_request(url_map, method, path):
    """Return the endpoint and path parameters, or else the status code and allowed methods."""
    request = SimpleNamespace(
        host="zupflow.test", scheme="http", root_path="", method=method, path=path, query_string=b""
    )
    request.scope, request.headers = {"raw_path": path.encode()}, {"host": request.host}
    try:
        return url_map.bind_to_request(request, None, None).match()
    except HTTPException as error:
        return error.code, set(getattr(error, "valid_methods", None) or ())


async def test_lazy_map_matches_every_route_like_a_compiled_map(zf):
    rules = list(zf.node.app.url_map.iter_rules())
    assert len(rules) > 200
    compiled_map, lazy_map = QuartMap(merge_slashes=False), LazyUrlMap()
    for rule in rules:
        for url_map in (compiled_map, lazy_map):
            url_map.add(type(rule)(rule.rule, endpoint=rule.endpoint, methods=rule.methods))

    statuses = set()
    for rule in rules:
        for value in ("id", "runs", "a/b"):
            path = re.sub("<[^>]*>", value, rule.rule)
            for method, suffix in (("PUT", ""), ("GET", ""), ("POST", ""), ("GET", "/")):
                expected = match_request(compiled_map, method, path + suffix)
                assert match_request(lazy_map, method, path + suffix) == expected, (method, path)
                statuses.add(expected[0])
    assert {404, 405} <= statuses
