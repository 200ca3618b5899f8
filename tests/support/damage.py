"""Corrupts JSON values, for property tests of parsers."""

_INVALID_VALUES = [None, True, -1, 2**70, 1.5, "", "\x00\ud800", "<@", [], {}, [None], {"type": 1}]


def corrupt_json(value, random, invalid_values=_INVALID_VALUES):
    """Return a copy in which one value, at any depth, is removed or replaced."""
    if not isinstance(value, dict | list) or not value or random.random() < 0.1:
        return random.choice(invalid_values)
    copy = value.copy()
    key = random.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if random.random() < 0.15:
        del copy[key]
    else:
        copy[key] = corrupt_json(copy[key], random, invalid_values)
    return copy
