"""JSON Pointers (RFC 6901), as in a `$ref`."""

from typing import Any
from urllib.parse import unquote


def follow_pointer(node: Any, reference: str) -> Any:
    """Return the value in `node` at `reference`, a URI fragment such as `#/$defs/name`.

    Raises:
        LookupError: There is no such value.
    """
    try:
        for segment in unquote(reference).split("/")[1:]:
            name = segment.replace("~1", "/").replace("~0", "~")
            node = node[int(name) if isinstance(node, list) else name]
    except (TypeError, ValueError):
        raise LookupError(reference) from None
    return node
