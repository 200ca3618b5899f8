"""Parsers for contacts' answers. An ambiguous answer is rejected instead of guessed."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Literal

from zupflow.core.chat.channels import is_numbered_choice

DecimalMark = Literal["point", "comma"]


class UnclearAnswerError(ValueError):
    """An answer could not be parsed. The message is sent to the contact as a new prompt."""


def clean_text(text: str) -> str:
    """Return `text` in NFKC form with ASCII digits, single spaces and no invisible characters."""
    if text.isascii():
        return " ".join(text.split())
    visible_characters = (
        character
        for character in unicodedata.normalize("NFKC", text)
        if unicodedata.category(character) != "Cf"
    )
    return " ".join(
        "".join(
            str(unicodedata.decimal(character, character)) for character in visible_characters
        ).split()
    )


def normalize_text(text: str) -> str:
    """Return `text` casefolded, without accents, and without symbols unless it has no words."""
    text = clean_text(text).casefold()
    unaccented = re.sub("[\u0300-\u036f'’\ufe0f\u20e3]", "", unicodedata.normalize("NFD", text))
    words = "".join(
        character if unicodedata.category(character)[0] in "LMN" else " "
        for character in unaccented
    ).split()
    return unicodedata.normalize("NFC", " ".join(words)) or re.sub("[\ufe0f🏻-🏿]", "", unaccented)


def _parse_word_set(comma_separated: str) -> frozenset[str]:
    return frozenset(normalize_text(word) for word in comma_separated.split(","))


_YES_WORDS = _parse_word_set(
    "yes,y,yeah,yep,yup,ok,okay,sure,correct,right,true,confirm,yes please,yes thanks,of course,"
    "yes thank you,ja,si,oui,sim,tak,evet,да,так,はい,是,👍,✅,✔,☑,👌,🆗,"
    "yea,confirmed,absolutely,definitely,go ahead,do it,sounds good,sure thing,that's right,"
    "that's correct,"
    "claro,vale,certo,genau,klar,gerne,daccord,конечно,نعم,כן,हाँ,हां,네,예,是的,好,好的,对"
)
_NO_WORDS = _parse_word_set(
    "no,n,nope,nah,false,wrong,no thanks,no thank you,not now,nein,non,não,nee,nej,nie,hayır,"
    "no way,absolutely not,definitely not,of course not,incorrect,⛔,🙅,"
    "нет,ні,いいえ,否,👎,❌,✖,❎,🚫,لا,לא,नहीं,아니요,아니오,不,不是,不要"
)
_COURTESY_WORDS = _parse_word_set(
    "please,thanks,thank,you,bitte,danke,por,favor,gracias,merci,grazie,obrigado,obrigada,"
    "bedankt,graag,dziękuję,спасибо,пожалуйста,дякую,شكرا,谢谢"
)
_CURRENCY = (
    r"(?:[$€£¥₹₴₽₺₩円元]|(?:r|us)\$|usd|eur(?:os?)?|gbp|chf|brl|inr|rs\.?|kr|zł|руб|грн"
    r"|dollars?|pounds?|pesos?|reais)"
)
_NUMBER_SIGN_TRANSLATION = str.maketrans("’٫٬−–", "'. --")
_SMALL_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"
NUMBER_WORDS = {word: value for value, word in enumerate(_SMALL_NUMBERS.split())}
_NUMBER = re.compile(
    rf"{_CURRENCY}? ?([-+]?) ?{_CURRENCY}?([\d.,' ]*\d)(?:[.,]-)? ?(?:{_CURRENCY}|%)?[.!]?"
)
_INTEGER_PART = re.compile(r"\d*|[1-9]\d{0,2}([.,' ])(?:\d{3}\1)*\d{3}|[1-9]\d?(?:,\d\d)+,\d{3}")
_EMAIL = re.compile(r"[\w%+'-]+(?:\.[\w%+'-]+)*@(?:[^\W_](?:[\w-]*[^\W_])?\.)+[^\W\d_][\w-]+")
_OPTION_NUMBER = re.compile(r"[#(+]? ?\d+[.)!\ufe0f\u20e3]*")  # not -1, :-1: or $1
_ASK_FOR_CONFIRMATION = "Please answer yes or no."
_ASK_FOR_PHONE = "Please send a phone number, such as +1 202 555 0100."


def parse_confirmation(text: str) -> bool:
    """Return whether `text` means yes. Raises `UnclearAnswerError` unless it means yes or no."""
    phrases = map(normalize_text, re.split(r"[,.!]", text))
    clauses = [phrase for phrase in phrases if any(map(str.isalnum, phrase))]
    # In a text with no words, each symbol is a term.
    terms = _find_answer_emoji(text) if clauses else set(normalize_text(text)) - set(" ,.!")
    for clause in clauses:
        is_known = clause in _YES_WORDS or clause in _NO_WORDS
        terms.update([clause] if is_known else remove_courtesy(clause.split()))
    if not terms or not (terms <= _YES_WORDS or terms <= _NO_WORDS):
        raise UnclearAnswerError(_ASK_FOR_CONFIRMATION)
    check_confirmation_symbols(text, terms <= _YES_WORDS)
    return terms <= _YES_WORDS


def check_confirmation_symbols(text: str, is_confirmed: bool, label: str = "") -> None:
    """Raise `UnclearAnswerError` if symbols in `text` contradict `is_confirmed`, as in `yes 👎`.

    A question mark contradicts a yes. Symbols that also occur in `label`, the text of the chosen
    button, are ignored.
    """
    symbols = set(clean_text(text)) - set(clean_text(label))
    if _find_answer_emoji("".join(symbols)) & (_NO_WORDS if is_confirmed else _YES_WORDS) or (
        is_confirmed and "?" in symbols
    ):
        raise UnclearAnswerError(_ASK_FOR_CONFIRMATION)


def remove_courtesy(words: Iterable[str]) -> list[str]:
    """Return the normalized `words` without those of phrases such as `please` or `thank you`."""
    return [word for word in words if word not in _COURTESY_WORDS]


def _find_answer_emoji(text: str) -> set[str]:
    """Return the emoji in `text` that mean yes or no."""
    return {
        character
        for character in text
        if not character.isalpha() and (character in _YES_WORDS or character in _NO_WORDS)
    }


def parse_number(text: str, decimal: DecimalMark | None = None) -> int | float:
    """Return the number in `text`, using the mark `decimal` to resolve an ambiguous separator.

    Raises:
        UnclearAnswerError: `text` is not a number, or has two possible values.
    """
    text = clean_text(text).lower().translate(_NUMBER_SIGN_TRANSLATION)
    if (word := normalize_text(text)) in NUMBER_WORDS and not text.startswith("-"):
        return NUMBER_WORDS[word]
    match = _NUMBER.fullmatch(text)
    interpretations = _list_interpretations(match[2].strip()) if match else {}
    if not match or not interpretations:
        raise UnclearAnswerError("Please send a number, such as 12 or 12.5.")
    if decimal in interpretations:
        interpretations = {decimal: interpretations[decimal]}
    values = sorted({*interpretations.values()})
    if values[1:]:
        fraction = f"{values[0]:.4f}"
        raise UnclearAnswerError(
            f"That could be read two ways. Please send {values[1]:.0f} or {fraction}."
        )
    value = -values[0] if match[1] == "-" else values[0]
    return int(value) if value.is_integer() else value


def _list_interpretations(digits: str) -> dict[str, float]:
    """Return the value of `digits` for each decimal mark under which it is valid."""
    interpretations = {}
    for name, mark in (("point", "."), ("comma", ",")):
        integer_part, _, fraction = digits.partition(mark)
        integer_digits = re.sub(r"\D", "", integer_part)
        if (
            _INTEGER_PART.fullmatch(integer_part)
            and re.fullmatch(r"\d*", fraction)
            and len(integer_digits) <= 15
        ):
            interpretations[name] = float(f"0{integer_digits}.{fraction}")
    return interpretations


def parse_email(text: str) -> str:
    """Return the single email address in `text`, in lower case. Raises `UnclearAnswerError`."""
    words = re.split(r'[\s<>(),;:|"]', clean_text(text).lower())
    addresses = {word.strip(".!?'") for word in words if "@" in word}
    if len(addresses) > 1:
        raise UnclearAnswerError("Please send just one email address.")
    address = addresses.pop() if addresses else ""
    if len(address) > 254 or not _EMAIL.fullmatch(address):
        raise UnclearAnswerError("Please send an email address, such as name@example.com.")
    return address


def parse_phone_number(text: str, country_code: int | None = None) -> str:
    """Return `text` in E.164 form if it or `country_code` gives the country, or else as digits.

    Raises:
        UnclearAnswerError: `text` is not a possible phone number, or is ambiguous.
    """
    digits = re.sub(r"[ ()./‐-―-]", "", clean_text(text).lower().removeprefix("tel:"))
    if digits.startswith("00"):
        digits = "+" + digits[2:]
    if not re.fullmatch(r"\+[1-9]\d{6,15}|\d{7,15}", digits):
        raise UnclearAnswerError(_ASK_FOR_PHONE)
    if digits[0] == "+":
        return _format_e164(digits)
    if not country_code:
        return digits
    # In North America, national numbers are also dialed with a leading 1, so it is unambiguous.
    if country_code != 1 and digits.startswith(str(country_code)) and len(digits) > 10:
        raise UnclearAnswerError(
            "Please send it with + and the country code, such as +1 202 555 0100."
        )
    return _format_e164(f"+{country_code}{digits}")


def _format_e164(digits: str) -> str:
    """Return `digits` in E.164 form, without a trunk prefix such as the 0 of +49 030."""
    import phonenumbers  # Slow to load, and few flows ask for a phone number.

    try:
        parsed = phonenumbers.parse(digits)
    except phonenumbers.NumberParseException:
        raise UnclearAnswerError(_ASK_FOR_PHONE) from None
    validation_result = phonenumbers.is_possible_number_with_reason(parsed)
    if validation_result != phonenumbers.ValidationResult.IS_POSSIBLE:
        raise UnclearAnswerError(_ASK_FOR_PHONE)
    return phonenumbers.format_number(parsed, phonenumbers.PhoneNumberFormat.E164)


def parse_choice(text: str, names: Sequence[Iterable[str]], max_choice_buttons: int = 0) -> int:
    """Return the index of the option that `text` selects.

    `names` holds each option's label followed by its aliases. `max_choice_buttons` is the
    channel's limit, beyond which the contact sees a number beside each option.

    Raises:
        UnclearAnswerError: `text` matches no option, or several.
    """
    cleaned_text, normalized_text = clean_text(text).casefold(), normalize_text(text)
    options = [list(option_names) for option_names in names]
    normalized_names = [{normalize_text(name) for name in option_names} for option_names in options]
    # With numeric labels, "2" does not necessarily mean the second option.
    has_numeric_labels = any(re.search(r"\d", option_names[0]) for option_names in options)
    is_numbered = is_numbered_choice([option[0] for option in options], max_choice_buttons)

    def is_position(index: int) -> bool:
        return normalized_text == str(index + 1) and bool(_OPTION_NUMBER.fullmatch(cleaned_text))

    for predicate in (
        lambda index: is_numbered and is_position(index),
        lambda index: clean_text(options[index][0]).casefold() == cleaned_text,
        lambda index: (
            normalized_text in normalized_names[index] and not re.match(r"[-−.,]\d", cleaned_text)
        ),  # -5 is not 5
        lambda index: not has_numeric_labels and is_position(index),
        lambda index: (
            (normalized_text[2:] or has_numeric_labels)
            and normalize_text(options[index][0]).startswith(f"{normalized_text} ")
        ),
    ):
        matches = [index for index in range(len(options)) if predicate(index)]  # type: ignore[no-untyped-call]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise UnclearAnswerError(
                f"Do you mean {' or '.join(options[index][0] for index in matches)}?"
            )
    raise UnclearAnswerError("Please choose one of the options.")
