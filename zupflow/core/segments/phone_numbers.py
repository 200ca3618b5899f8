"""Reading the phone numbers of a contacts file."""

import re
import unicodedata
from contextlib import suppress

from zupflow.core.errors import ValidationError

_SEPARATORS = re.compile(r"\(0\)|[\s./()\u2010-\u2015\u200b-\u200f\u202a-\u202e\u2066-\u2069-]")
_PHONE_NUMBER = re.compile(r"(?:whatsapp:|tel:)?(\+|00)?([0-9]{4,17})")
_INTERNATIONAL_DIGITS = re.compile(r"[1-9][0-9]{7,14}")
_MAX_NATIONAL_DIGITS = 10


def validate_country(country: str) -> None:
    """Raise `ValidationError` unless `country` is empty or an ISO 3166 code."""
    import phonenumbers

    if country and country.upper() not in phonenumbers.SUPPORTED_REGIONS:
        raise ValidationError.from_field("country", "Use a two-letter code, such as US or DE.")


def parse_phone_number(text: str, country: str) -> str | None:
    """Return the digits of the international form of `text`, or None if it is not unambiguous.

    `country` is the code of the country of national numbers, or empty.
    """
    match = _PHONE_NUMBER.fullmatch(_SEPARATORS.sub("", unicodedata.normalize("NFKC", text)))
    if not match:
        return None
    prefix, digits = match.groups()
    if not prefix:
        return _parse_unprefixed_digits(digits, country.upper())
    if not _INTERNATIONAL_DIGITS.fullmatch(digits):
        return None
    # This removes a trunk prefix, as in +44 07…. WhatsApp has IDs that the library rejects.
    return _format_number(f"+{digits}", None, must_be_valid=True) or digits


def _parse_unprefixed_digits(digits: str, country: str) -> str | None:
    import phonenumbers

    if not country:
        # A shorter number could be a national one, and would reach a stranger in another country.
        is_ambiguous = len(digits) <= _MAX_NATIONAL_DIGITS
        return None if is_ambiguous else _format_number(f"+{digits}", None, must_be_valid=False)
    has_country_code = digits.startswith(str(phonenumbers.country_code_for_region(country)))
    international = _format_number(f"+{digits}", None, must_be_valid=True)
    return (
        (international if has_country_code else None)
        or _format_number(digits, country, must_be_valid=True)
        or (international if len(digits) > _MAX_NATIONAL_DIGITS else None)
        or _format_number(digits, country, must_be_valid=False)
    )


def _format_number(text: str, country: str | None, *, must_be_valid: bool) -> str | None:
    """Return the E.164 digits of `text` if it is valid or, otherwise, has a possible length."""
    import phonenumbers

    with suppress(phonenumbers.NumberParseException):
        number = phonenumbers.parse(text, country)
        if (
            phonenumbers.is_valid_number(number)
            if must_be_valid
            else phonenumbers.is_possible_number_with_reason(number)
            == phonenumbers.ValidationResult.IS_POSSIBLE
        ):
            return phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164)[1:]
    return None
