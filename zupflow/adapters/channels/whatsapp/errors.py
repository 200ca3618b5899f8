"""The Graph API's errors. Their code decides the handling, and not the HTTP status."""

from msgspec import Struct, field

from zupflow.core.chat.channels import Failure

RECIPIENT_RATE_LIMIT_CODE = 131056

_CODES_BY_FAILURE: dict[Failure, tuple[int, ...]] = {
    "revoked": (0, 3, 10, 190, 131005, *range(200, 300)),
    "rate_limited": (4, 80007, 130429, RECIPIENT_RATE_LIMIT_CODE),
    "unavailable": (131016, 131057),
    "lost": (1, 2, 131000),  # an unknown error, which may have followed the effect
    "window_closed": (131047,),
    "opted_out": (131050,),
    "blocked": (131021, 131026),
}
_FAILURES_BY_CODE = {
    code: failure for failure, codes in _CODES_BY_FAILURE.items() for code in codes
}


class _ErrorData(Struct):
    details: str = ""


class GraphError(Struct):
    """The error in a response, or in a `failed` status."""

    code: int
    title: str = ""
    message: str = ""
    error_data: _ErrorData | str = field(default_factory=_ErrorData)

    @property
    def failure(self) -> Failure:
        """The class of `code`. A code that a retry cannot cure is `rejected`."""
        return _FAILURES_BY_CODE.get(self.code, "rejected")

    @property
    def description(self) -> str:
        """The text for an operator, with the code that Meta's reference lists."""
        details = self.error_data if isinstance(self.error_data, str) else self.error_data.details
        text = ": ".join(dict.fromkeys(filter(None, (self.message or self.title, details))))
        return f"WhatsApp error {self.code}: {text[:300]}"
