"""Conversion of a Swagger 2.0 operation to the form of OpenAPI 3."""

from zupflow.core.formats.json_codec import as_list
from zupflow.core.records import Json

_COLLECTION_STYLES = {"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}
_PARAMETER_FIELDS = ("name", "in", "required", "description")


def upgrade_operation(document: Json, operation: Json) -> Json:
    """Return `operation` of the Swagger `document` with a `requestBody` and parameter schemas.

    The references in `operation["parameters"]` must have been resolved.
    """
    consumes = [str(name) for name in as_list(operation.get("consumes", document.get("consumes")))]
    produces = as_list(operation.get("produces", document.get("produces")))
    parameters, fields, body = list[Json](), list[Json](), None
    for parameter in operation["parameters"]:
        if parameter["in"] == "body":
            media = {"schema": parameter.get("schema")}
            body = parameter | {"content": dict.fromkeys(consumes or ["application/json"], media)}
        else:
            group = fields if parameter["in"] == "formData" else parameters
            group.append(_upgrade_parameter(parameter))
    return operation | {
        "parameters": parameters,
        "requestBody": _build_form_body(fields, consumes) if fields else body,
        "responses": {"200": {"content": dict.fromkeys(map(str, produces))}},
    }


def upgrade_stray_parameters(operation: Json) -> Json:
    """Return the OpenAPI 3 `operation` with any parameters in Swagger's form converted.

    Hand-written documents often keep `in: body`, or a `type` outside `schema`.
    """
    current, stray = list[Json](), list[Json]()
    for parameter in operation["parameters"]:
        has_bare_type = "type" in parameter and not parameter.keys() & {"schema", "content"}
        is_stray = has_bare_type or parameter["in"] in ("body", "formData")
        (stray if is_stray else current).append(parameter)
    if not stray:
        return operation
    upgraded = upgrade_operation({}, operation | {"parameters": stray})
    return operation | {
        "parameters": current + upgraded["parameters"],
        "requestBody": operation.get("requestBody") or upgraded["requestBody"],
    }


def _upgrade_parameter(parameter: Json) -> Json:
    upgraded = {key: parameter[key] for key in _PARAMETER_FIELDS if key in parameter}
    schema = {key: value for key, value in parameter.items() if key not in _PARAMETER_FIELDS}
    upgraded["schema"] = parameter.get("schema", schema)
    if parameter.get("type") == "array":
        collection_format = parameter.get("collectionFormat", "csv")
        upgraded["explode"] = collection_format == "multi"
        if collection_format in _COLLECTION_STYLES:
            upgraded["style"] = _COLLECTION_STYLES[collection_format]
    return upgraded


def _build_form_body(fields: list[Json], consumes: list[str]) -> Json:
    is_multipart = any(field["schema"].get("type") == "file" for field in fields) or (
        "multipart/form-data" in consumes and "application/x-www-form-urlencoded" not in consumes
    )
    required = [field["name"] for field in fields if field.get("required")]
    properties = {
        field["name"]: field["schema"] | {"description": field.get("description")}
        for field in fields
    }
    media = {
        "schema": {"type": "object", "properties": properties, "required": required},
        "encoding": {field["name"]: field for field in fields if "explode" in field},
    }
    media_type = "multipart/form-data" if is_multipart else "application/x-www-form-urlencoded"
    return {"required": bool(required), "content": {media_type: media}}
