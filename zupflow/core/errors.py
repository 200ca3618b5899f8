"""Errors that a caller can act on. Messages state the cause and never contain a secret."""

import re

from zupflow.core.scope import Scope

# Every secret that Zupflow generates has upper-case letters or at least 48 hex digits in a row.
_QUOTABLE_ID = re.compile(r"[a-z0-9]{1,32}(?:[_.-][a-z0-9]{1,32}){0,4}")


class ZupflowError(Exception):
    """Base of the errors that map to an HTTP `status` and an error `code`.

    Args:
        message: The text shown to the caller.
        code: Overrides the class's error code.
        fields: Error messages by field path.
        retry_after: Seconds to wait before a retry.
    """

    status = 500
    code = "internal"

    def __init__(
        self,
        message: str,
        *,
        code: str | None = None,
        fields: dict[str, str] | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code
        self.fields = fields or {}
        self.retry_after = retry_after

    def to_json(self) -> dict[str, object]:
        """Return the `error` object of a response."""
        return {"code": self.code, "message": self.message, "fields": self.fields}


class ValidationError(ZupflowError):
    """The input is malformed or violates a constraint."""

    status, code = 400, "invalid"

    @classmethod
    def from_field(cls, name: str, hint: str) -> "ValidationError":
        """Return an error that reports the message `hint` for the field `name`."""
        return cls(f"{name}: {hint}", fields={name: hint})


class Unauthenticated(ZupflowError):
    """The credential is missing or invalid."""

    status, code = 401, "unauthenticated"


class Forbidden(ZupflowError):
    """The credential lacks the required role or scope."""

    status, code = 403, "forbidden"


class NotFound(ZupflowError):
    """The resource does not exist or belongs to another tenant. Both give the same error."""

    status, code = 404, "not_found"

    def __init__(self, resource_name: str, record_id: str = "", scope: Scope | None = None) -> None:
        """Name the `record_id` and the `scope` that was searched, if there was one.

        A `record_id` that does not have the form of an id is not quoted, since it may be a secret.
        """
        subject = f"The requested {resource_name}"
        if _QUOTABLE_ID.fullmatch(record_id):
            subject = f"{resource_name[0].upper()}{resource_name[1:]} {record_id!r}"
        super().__init__(f"{subject} was not found{_describe_scope(scope) if scope else ''}.")


def _describe_scope(scope: Scope) -> str:
    if scope.workspace_id:
        return f" in workspace {scope.workspace_id!r}"
    if scope.environment:
        return f" in the {scope.environment} environment"
    return " in this organization" if scope.organization_id else ""


class Conflict(ZupflowError):
    """The resource's current state does not permit the operation."""

    status, code = 409, "conflict"


class PreconditionFailed(Conflict):
    """The resource's ETag differs from the request's `If-Match`. Nothing was written."""

    status, code = 412, "precondition_failed"


class TooLarge(ZupflowError):
    """The request exceeds a size limit."""

    status, code = 413, "too_large"


class RateLimited(ZupflowError):
    """The caller exceeded a rate or queue limit."""

    status, code = 429, "rate_limited"


class UnavailableError(ZupflowError):
    """The database is full or unreachable. A failed write may or may not have committed."""

    status, code = 503, "unavailable"


class StaleRevisionError(Conflict):
    """The record changed after it was read. Reload it and recompute the change."""

    def __init__(
        self, message: str = "The record was changed by a concurrent request. Try again."
    ) -> None:
        super().__init__(message)


class LeaseLostError(ZupflowError):
    """The job's lease has expired or has another owner, so the former owner must stop.

    This is not a `Conflict`: a handler that recovers from a conflict must let it propagate.
    """

    def __init__(self) -> None:
        super().__init__("The job's lease is no longer held.")


class StartupError(ZupflowError):
    """The server cannot start as configured."""

    code = "startup"
