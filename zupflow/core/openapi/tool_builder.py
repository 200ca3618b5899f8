"""Conversion of one operation to a tool definition."""

import re
from typing import Any

from zupflow.core.formats.json_codec import as_list, as_object
from zupflow.core.openapi import swagger
from zupflow.core.openapi.body_schemas import JSON_MEDIA_TYPE, convert_request_body
from zupflow.core.openapi.bundling import bundle_schema
from zupflow.core.openapi.documents import resolve_object
from zupflow.core.openapi.operations import (
    BODY_ARGUMENT,
    IDEMPOTENCY_HEADER,
    IDENTITY_HEADER_PREFIX,
    HttpBody,
    HttpOperation,
    HttpParameter,
    TokenPlacement,
    UnsupportedOperationError,
)
from zupflow.core.openapi.paths import PATH_VARIABLE, validate_path_template
from zupflow.core.openapi.schemas import SchemaConverter, read_text_field
from zupflow.core.preemption import allow_preemption
from zupflow.core.records import Json
from zupflow.core.tools.apps import HEADER_NAME, ToolDefinition, is_transport_header

_MAX_DESCRIPTION_CHARACTERS = 1024
_REQUIRED_PREFIX = re.compile(r'required prefix "([A-Za-z-]{1,20})"')  # from drf-spectacular
_DELIMITED_STYLES = ("spaceDelimited", "pipeDelimited", "tabDelimited")
# The first style of a location is its default.
_STYLES = {
    "path": ("simple", "label", "matrix", *_DELIMITED_STYLES),
    "query": ("form", "deepObject", *_DELIMITED_STYLES),
    "header": ("simple", *_DELIMITED_STYLES),
}


class ToolBuilder:
    """Builds the tools of `document`.

    Args:
        document: A parsed OpenAPI 3 or Swagger 2.0 document.
        token: How the app's credential is sent, or None to follow each operation's `security`.
    """

    def __init__(self, document: Json, token: TokenPlacement | None) -> None:
        self._document = document
        self._token = token
        self._converter = SchemaConverter(document)

    def build_tool(
        self, name: str, method: str, path: str, path_item: Json, operation: Json
    ) -> ToolDefinition:
        """Return the tool `name` for `operation`. Raises `UnsupportedOperationError`."""
        validate_path_template(path)
        operation = operation | {"parameters": self._collect_parameters(path, path_item, operation)}
        if "swagger" in self._document:
            operation = swagger.upgrade_operation(self._document, operation)
        else:
            operation = swagger.upgrade_stray_parameters(operation)
        token = self._token or self._find_token_placement(operation)
        schema: Json = {"type": "object", "properties": {}, "required": []}
        body = self._add_body(schema, operation)
        parameters = [
            self._add_parameter(schema, source)
            for source in operation["parameters"]
            if _is_argument(source, token)
        ]
        if body:  # It is listed after the parameters.
            schema["properties"][BODY_ARGUMENT] = schema["properties"].pop(BODY_ARGUMENT)
        http_operation = HttpOperation(
            method,
            path,
            tuple(parameters),
            body,
            self._select_accept_header(operation),
            token,
            declares_idempotency_key=any(
                (source["in"], source["name"].lower()) == ("header", IDEMPOTENCY_HEADER)
                for source in operation["parameters"]
            ),
        )
        return ToolDefinition(
            name,
            _describe_operation(operation) or f"{method} {path}",
            bundle_schema(self._converter, schema | {"additionalProperties": False}),
            annotations=http_operation.to_annotations(),
        )

    def _collect_parameters(self, path: str, path_item: Json, operation: Json) -> list[Json]:
        """Return the resolved parameters, starting with one for each variable of `path`."""
        parameters = {
            ("path", name): {"in": "path", "name": name, "schema": {"type": "string"}}
            for name in PATH_VARIABLE.findall(path.partition("#")[0])
        }
        for node in as_list(path_item.get("parameters")) + as_list(operation.get("parameters")):
            allow_preemption()
            source = resolve_object(self._document, node)
            if source.get("name") in (None, "") or not isinstance(source.get("in"), str):
                raise UnsupportedOperationError("A parameter has no `name` or no `in`.")
            location, name = source["in"], str(source["name"])
            key = location, name.lower() if location == "header" else name
            if location != "path" or key in parameters:
                parameters[key] = source | {"name": name}
        return list(parameters.values())

    def _add_body(self, schema: Json, operation: Json) -> HttpBody | None:
        request_body = resolve_object(self._document, operation.get("requestBody"))
        if not (content := as_object(request_body.get("content"))):
            return None
        body, body_schema = convert_request_body(self._converter, content)
        self._add_argument(schema, BODY_ARGUMENT, body_schema, request_body)
        return body

    def _add_parameter(self, schema: Json, source: Json) -> HttpParameter:
        name, location = source["name"], source["in"]
        style = source.get("style", _STYLES[location][0])
        if style not in _STYLES[location]:
            raise UnsupportedOperationError(
                f"The {location} parameter {name[:100]} has the style {str(style)[:40]}."
            )
        argument = name
        while argument in schema["properties"]:
            argument += f"_{location}"
        media_type, media = next(iter(as_object(source.get("content")).items()), ("", source))
        converted = self._converter.convert_schema(as_object(media).get("schema"))
        converted = self._converter.dereference_schema(converted)
        is_required = source.get("required") or location == "path"
        self._add_argument(schema, argument, converted, source | {"required": is_required})
        explode = bool(source.get("explode", style == "form"))
        alias = "" if argument == name else argument
        return HttpParameter(name, location, style, explode, alias, media_type)

    def _add_argument(self, schema: Json, name: str, converted: Json, source: Json) -> None:
        """Add the parameter or request body `source` to `schema`, as the argument `name`."""
        description = self._converter.convert_schema({"description": source.get("description")})
        schema["properties"][name] = converted | description | {"readOnly": False}
        if source.get("required"):
            schema["required"].append(name)

    def _find_token_placement(self, operation: Json) -> TokenPlacement:
        components = as_object(self._document.get("components"))
        schemes = as_object(
            components.get("securitySchemes") or self._document.get("securityDefinitions")
        )
        requirements = as_list(operation.get("security") or self._document.get("security"))
        names = [name for requirement in requirements for name in as_object(requirement)]
        declared = [resolve_object(self._document, schemes.get(name)) for name in names or schemes]
        for scheme in sorted(declared, key=_rank_security_scheme):
            if placement := _convert_security_scheme(scheme):
                return placement
        if names and all(requirements):
            raise UnsupportedOperationError(
                "Its security scheme is not bearer, Basic, OAuth, or an API key. "
                "If the API accepts one of these, set token_scheme or token_header."
            )
        return TokenPlacement()

    def _select_accept_header(self, operation: Json) -> str:
        """Return the JSON media type of a successful response, or else all its media types."""
        media_types = [
            media_type
            for status, response in as_object(operation.get("responses")).items()
            if status.startswith("2")
            for media_type in as_object(as_object(response).get("content"))
            if media_type.isascii() and media_type.isprintable()
        ]
        json_types = [name for name in media_types if JSON_MEDIA_TYPE.match(name)]
        if not media_types:
            return "application/json, */*;q=0.8"
        if "application/json" in json_types:
            return "application/json"
        return ", ".join(dict.fromkeys(json_types[:1] or media_types[:10]))


def _rank_security_scheme(scheme: Json) -> int:
    """Return a sort key that is lowest for the scheme that a pasted token most likely belongs to.

    Django REST Framework lists its session cookie and Basic before its token scheme.
    """
    if scheme.get("in") in ("query", "cookie"):
        return 3 if scheme["in"] == "query" else 4
    if scheme.get("type") == "oauth2":
        return 2
    return int(_convert_security_scheme(scheme) == TokenPlacement("basic"))


def _convert_security_scheme(scheme: Json) -> TokenPlacement | None:
    kind = str(scheme.get("scheme") if scheme.get("type") == "http" else scheme.get("type")).lower()
    name, location = str(scheme.get("name")), scheme.get("in")
    if kind in ("bearer", "oauth2", "openidconnect"):
        return TokenPlacement()
    if kind == "basic":
        return TokenPlacement("basic")
    if kind == "apikey" and location == "query" and scheme.get("name"):
        return TokenPlacement("query", name)
    is_valid_name = re.fullmatch(HEADER_NAME, name) and not is_transport_header(name)
    if kind == "apikey" and location in ("header", "cookie") and is_valid_name:
        prefix = _REQUIRED_PREFIX.search(str(scheme.get("description")))
        return TokenPlacement(location, name, prefix=prefix[1] if prefix else "Bearer")
    return None


def _is_argument(parameter: Json, token: TokenPlacement) -> bool:
    """Return whether the model may set `parameter`. Raises `UnsupportedOperationError`."""
    location, name = parameter["in"], parameter["name"]
    if location not in _STYLES:
        if parameter.get("required") and (location, name) != (token.scheme, token.name):
            raise UnsupportedOperationError(
                f"It requires the {location[:40]} parameter {name[:100]}."
            )
        return False
    if location != "header":
        return (location, name) != (token.scheme, token.name)
    # CGI-style servers do not distinguish `_` from `-` in a header's name.
    header, token_header = (text.lower().replace("_", "-") for text in (name, token.name))
    return not (
        header in ("accept", "authorization", "cookie", IDEMPOTENCY_HEADER, token_header)
        or header.startswith(IDENTITY_HEADER_PREFIX)
        or is_transport_header(header)
    )


def _describe_operation(operation: Json) -> str:
    texts: list[Any] = [
        "Deprecated." if operation.get("deprecated") is True else "",
        operation.get("summary"),
        operation.get("description"),
    ]
    paragraphs = dict.fromkeys(read_text_field(text, _MAX_DESCRIPTION_CHARACTERS) for text in texts)
    return read_text_field("\n\n".join(filter(None, paragraphs)), _MAX_DESCRIPTION_CHARACTERS)
