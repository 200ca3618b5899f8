"""Nothing that a release published may leave the OpenAPI document."""

from pathlib import Path

RELEASED = Path(__file__).with_name("released_openapi.txt")


def list_type_names(schema):
    """The schema references, JSON types and enum values that `schema` allows."""
    if "$ref" in schema:
        yield schema["$ref"].rpartition("/")[2]
    elif "enum" in schema:
        yield from (f"={value}" for value in schema["enum"])
    elif "anyOf" in schema:
        for option in schema["anyOf"]:
            yield from list_type_names(option)
    elif schema.get("items"):
        yield from (f"[{name}]" for name in list_type_names(schema["items"]))
    else:
        yield schema.get("type", "any")


def list_operation_elements(operation):
    yield operation["operationId"]
    for parameter in operation["parameters"]:
        if parameter["in"] != "path":
            yield f"{parameter['in']}:{parameter['name']}"
    for label, part in {"body": operation.get("requestBody", {}), **operation["responses"]}.items():
        if label != "default" and part:
            schema = part.get("content", {}).get("application/json", {}).get("schema", {})
            yield from (f"{label}:{name}" for name in list_type_names(schema))


def describe_document(document):
    """Map each operation and schema to the names of its parameters, fields and types."""
    elements = {
        f"{method.upper()} {path}": set(list_operation_elements(operation))
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
    }
    for name, schema in document["components"]["schemas"].items():
        elements[name] = {
            f"{field}:{type_name}"
            for field, field_schema in schema.get("properties", {}).items()
            for type_name in list_type_names(field_schema)
        }
    return elements


async def test_no_released_route_schema_or_field_is_removed(zf):
    current = describe_document((await zf.http.get("/openapi.json")).json())
    released = dict(line.split("\t") for line in RELEASED.read_text().splitlines())
    assert len(released) > 300
    assert released.keys() - current.keys() == set()
    removed = {name: set(elements.split()) - current[name] for name, elements in released.items()}
    assert {name: elements for name, elements in removed.items() if elements} == {}
