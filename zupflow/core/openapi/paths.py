"""Path templates, and the checks that keep an argument within its operation."""

import re
from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import unquote

from zupflow.core.openapi.operations import UnsupportedOperationError

PATH_VARIABLE = re.compile(r"\{([^{}]+)\}")
_SEPARATOR = re.compile(r"[/\\]")
# Express's `:id`, Flask's and Django's `<int:id>`, and Spring's `{id:[0-9]{1,9}}`.
_FRAMEWORK_VARIABLE = re.compile(
    r"(?<=/):([A-Za-z_]\w*)|<(?:\w+:)?(\w+)>|\{(\w+):(?:[^{}]|\{[\d,]+\})+\}"
)
_QUERY_OR_FRAGMENT = re.compile(r"[?#].*", re.DOTALL)


def normalize_template(template: str) -> str:
    """Return `template` with each variable in a web framework's syntax written as `{name}`."""
    return _FRAMEWORK_VARIABLE.sub(lambda match: f"{{{match[match.lastindex or 0]}}}", template)


def has_separator(segment: str) -> bool:
    """Return whether `segment` has a slash or a backslash for a server that decodes it first."""
    return bool(_SEPARATOR.search(unquote(unquote(segment))))


def has_dot_segment(path: str) -> bool:
    """Return whether `path` has a `.` or `..` segment for a server that decodes it first."""
    segments = _SEPARATOR.split(unquote(unquote(path)))  # A proxy and its server may both decode.
    return any(segment.partition(";")[0] in (".", "..") for segment in segments)


def validate_path_template(template: str) -> None:
    """Raise `UnsupportedOperationError` unless `template` stays below an app's `base_url`."""
    if not template.startswith("/") or has_dot_segment(template):
        raise UnsupportedOperationError("Its path must start with / and have no . or .. segment.")


class RouteTable:
    """A document's routes, for detecting arguments that would select another operation.

    Many servers decode `%2F` before routing, so `/users/{id}` with the ID `1/keys` reaches
    `/users/{id}/keys`. With the ID `export`, it reaches `/users/export` on any server.
    """

    def __init__(self, routes: Iterable[tuple[str, str]]) -> None:
        self._templates: dict[tuple[str, int], list[str]] = defaultdict(list)
        for method, template in routes:
            self._templates[method, _remove_query(template).rstrip("/").count("/")].append(template)

    def find_other_route(self, method: str, template: str, path: str) -> str | None:
        """Return another template that a server may prefer for `path`, built from `template`."""
        segments = _split_path(unquote(_remove_query(path)))
        has_slash = len(segments) != len(_split_path(_remove_query(template)))
        for other in self._templates.get((method, len(segments) - 1), ()):
            patterns = _split_path(_remove_query(other))
            if all(map(_matches_segment, patterns, segments)) and (
                has_slash or _count_literals(other) > _count_literals(template)
            ):
                return other
        return None


def _remove_query(path: str) -> str:
    return _QUERY_OR_FRAGMENT.sub("", path)


def _split_path(path: str) -> list[str]:
    return path.rstrip("/").split("/")


def _count_literals(template: str) -> int:
    return len(PATH_VARIABLE.sub("", _remove_query(template).rstrip("/")))


def _matches_segment(pattern: str, segment: str) -> bool:
    literals = PATH_VARIABLE.split(pattern)[::2]
    if len(literals) == 1:
        return pattern == segment
    has_ends = segment.startswith(literals[0]) and segment.endswith(literals[-1])
    return has_ends and all(literal in segment for literal in literals[1:-1])
