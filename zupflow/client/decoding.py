"""Forward-compatible decoding of responses from a server that may be newer than this client."""

from collections.abc import Callable
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

import httpx
import msgspec
from msgspec.structs import FieldInfo

from zupflow.core import errors
from zupflow.core.errors import ZupflowError
from zupflow.core.retry_after import parse_retry_after

T = TypeVar("T")

_ERROR_TYPES_BY_STATUS: dict[int, type[ZupflowError]] = {
    error_type.status: error_type
    for error_type in (
        *(errors.ValidationError, errors.Unauthenticated, errors.Forbidden, errors.NotFound),
        *(errors.Conflict, errors.TooLarge, errors.RateLimited, errors.UnavailableError),
        errors.PreconditionFailed,
    )
}
_get_fields: Callable[[Any], tuple[FieldInfo, ...]] = cache(msgspec.structs.fields)


class _ResponseErrorDetail(msgspec.Struct):
    code: str
    message: str
    fields: dict[str, str] = {}


class _ErrorResponseBody(msgspec.Struct):
    error: _ResponseErrorDetail


def decode_response(data: bytes, model_type: type[T]) -> T:
    """Decode the JSON `data` as `model_type`. Raises `ZupflowError` with the code `bad_answer`."""
    try:
        return cast(T, _convert_value(msgspec.json.decode(data), model_type))
    except (msgspec.DecodeError, TypeError) as error:  # TypeError means a missing field.
        message = (
            f"The response cannot be decoded ({error}). Check the URL, or upgrade this client."
        )
        raise ZupflowError(message, code="bad_answer") from None


def _convert_value(value: Any, model_type: Any) -> Any:
    """Like `msgspec.convert`, but drop unknown fields and accept unknown `Literal` values."""
    origin, arguments = get_origin(model_type) or model_type, get_args(model_type)
    if origin in (Union, UnionType) and value is not None:
        options = [item for item in arguments if item not in (NoneType, msgspec.UnsetType)]
        if len(options) == 1:
            return _convert_value(value, options[0])
    elif origin is Annotated:
        return _convert_value(value, arguments[0])
    elif origin is Literal and isinstance(value, str):
        return value
    elif origin is list and arguments and isinstance(value, list):
        return [_convert_value(item, arguments[0]) for item in value]
    elif origin is dict and arguments and isinstance(value, dict):
        return {key: _convert_value(item, arguments[1]) for key, item in value.items()}
    elif (
        isinstance(value, dict) and isinstance(origin, type) and issubclass(origin, msgspec.Struct)
    ):
        present_fields = (field for field in _get_fields(model_type) if field.encode_name in value)
        return origin(
            **{
                item.name: _convert_value(value[item.encode_name], item.type)
                for item in present_fields
            }
        )
    return msgspec.convert(value, model_type)


def build_error(response: httpx.Response, body: bytes) -> ZupflowError:
    """Return the exception for an error `response` with `body`, of the type the server raised."""
    status = response.status_code
    try:
        detail = msgspec.json.decode(body, type=_ErrorResponseBody).error
    except msgspec.DecodeError:
        detail = _ResponseErrorDetail(
            "bad_answer",
            f"{response.url.host} returned status {status} without a Zupflow error body.",
        )
    error_type = _ERROR_TYPES_BY_STATUS.get(status, ZupflowError)
    error = error_type.__new__(error_type)  # NotFound.__init__ would build its own message
    retry_after_seconds = parse_retry_after(response.headers)
    ZupflowError.__init__(
        error,
        detail.message,
        code=detail.code,
        fields=detail.fields,
        retry_after=retry_after_seconds,
    )
    error.status = status
    return error
