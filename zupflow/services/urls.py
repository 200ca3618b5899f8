"""Validating user-supplied URLs against the outbound rules."""

from zupflow.core.errors import ValidationError
from zupflow.ports.outbound import OutboundError
from zupflow.services.context import Services


def check_url(services: Services, field: str, url: str) -> None:
    """Raise `ValidationError` for `field` if the outbound rules forbid requests to `url`."""
    try:
        services.outbound.check(url)
    except OutboundError as error:
        raise ValidationError.from_field(field, error.message) from None
