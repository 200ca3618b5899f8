"""A Werkzeug URL map that compiles each rule when a request first needs it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from quart.routing import QuartMap, QuartRule
from quart.wrappers.base import BaseRequestWebsocket
from werkzeug.exceptions import HTTPException
from werkzeug.routing import BaseConverter, PathConverter, Rule, RuleFactory

# Represents `%2F` during matching. Decoding a path cannot produce a lone surrogate.
_ENCODED_SLASH = "\ud800"
_MAX_CACHED_MATCHES = 4096
_MAX_CACHED_KEY_LENGTH = 1024


class _SegmentConverter(BaseConverter):
    def to_python(self, value: str) -> str:
        return value.replace(_ENCODED_SLASH, "/")


class _MultiSegmentConverter(_SegmentConverter, PathConverter):
    pass


class UrlRule(QuartRule):
    """A rule whose parameters may contain `%2F`. The `user` parameter may also contain `/`."""

    def get_converter(self, variable_name: str, converter_name: str, *args: Any) -> BaseConverter:
        is_multi_segment = variable_name == "user" or converter_name == "path"
        return (_MultiSegmentConverter if is_multi_segment else _SegmentConverter)(self.map)


@dataclass(frozen=True)
class _RouteMatch:
    """The result of `MapAdapter.match`, which is the only method of an adapter that Quart calls."""

    rule: Rule
    path_parameters: Mapping[str, Any]

    def match(self, return_rule: bool = False) -> tuple[Rule | str, dict[str, Any]]:
        return self.rule if return_rule else self.rule.endpoint, dict(self.path_parameters)


class LazyUrlMap(QuartMap):
    """Defers the compilation of rules, which would otherwise dominate a server's startup time.

    A rule can match only a path that contains all of the rule's static segments. It is compiled
    before the first such path is matched, so matching, 404, 405 and `Allow` are those of a full
    map. A rule that is added again is ignored, so applications can share a map within a thread.
    Recent matches are cached. `url_for` is not supported.
    """

    def __init__(self) -> None:
        super().__init__(merge_slashes=False)
        self._added_keys: set[tuple[str, str]] = set()
        # Each uncompiled rule with its static segments, indexed by the last of them.
        self._pending_rules = defaultdict[str, list[tuple[Rule, set[str]]]](list)
        self._matches: dict[tuple[str, str, str, bytes], _RouteMatch] = {}

    def add(self, rulefactory: RuleFactory) -> None:
        for rule in rulefactory.get_rules(self):
            if (key := (rule.rule, rule.endpoint)) not in self._added_keys:
                self._added_keys.add(key)
                self._matches.clear()
                segments = [segment for segment in rule.rule.split("/") if "<" not in segment]
                self._pending_rules[segments[-1]].append((rule, set(segments)))

    def bind_to_request(
        self, request: BaseRequestWebsocket, subdomain: str | None, server_name: str | None
    ) -> Any:
        raw_path = request.scope.get("raw_path") or b""
        key = request.method, request.headers.get("host", ""), request.path, raw_path
        if match := self._matches.get(key):
            return match
        self._compile_rules({"", *request.path.split("/")})
        adapter = super().bind_to_request(request, subdomain, server_name)
        if b"%2f" in raw_path.lower():
            # Otherwise a name such as `a/agents` would address another workspace's route.
            segments = map(unquote, raw_path.decode("latin-1").split("/"))
            adapter.path_info = "/".join(part.replace("/", _ENCODED_SLASH) for part in segments)
        try:
            match = _RouteMatch(*adapter.match(return_rule=True))
        except HTTPException:
            return adapter  # Quart repeats the match, and handles the error.
        if len(self._matches) >= _MAX_CACHED_MATCHES:
            self._matches.clear()
        if sum(map(len, key)) <= _MAX_CACHED_KEY_LENGTH:
            self._matches[key] = match
        return match

    def iter_rules(self, endpoint: Any | None = None) -> Iterator[Rule]:
        self._compile_rules({part for path, _ in self._added_keys for part in path.split("/")})
        return super().iter_rules(endpoint)

    def _compile_rules(self, path_segments: set[str]) -> None:
        """Compile the pending rules whose static segments are all in `path_segments`."""
        for segment in self._pending_rules.keys() & path_segments:
            candidates = self._pending_rules[segment]
            if ready := [rule for rule, required in candidates if required <= path_segments]:
                candidates[:] = [entry for entry in candidates if not entry[1] <= path_segments]
                for rule in ready:
                    super().add(rule)
