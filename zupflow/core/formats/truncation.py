"""Shortening of text for display."""


def truncate_text(text: str, max_characters: int) -> str:
    """Return `text` in at most `max_characters`, with an ellipsis at the end if it is cut."""
    return text if len(text) <= max_characters else f"{text[: max(max_characters - 1, 0)]}…"
