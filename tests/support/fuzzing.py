"""Generated input: a fixed few cases in `make test`, and many fresh ones in `make fuzz`."""

import os
from random import Random

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis.internal.conjecture import providers

EXAMPLE_MULTIPLIER = int(os.environ.get("ZUPFLOW_TEST_FUZZ", "1"))

if EXAMPLE_MULTIPLIER == 1:
    # Hypothesis also draws the literals of our imported modules, so the cases would depend on
    # which tests a worker had run before. It has no setting against that.
    assert providers.is_local_module_file
    providers.is_local_module_file = lambda path: False


def configure_hypothesis(examples):
    """Report a failure without shrinking it, which can take minutes."""
    return settings(
        max_examples=examples * EXAMPLE_MULTIPLIER,
        derandomize=EXAMPLE_MULTIPLIER == 1,
        database=None,
        deadline=None,
        phases=[Phase.explicit, Phase.generate],
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
    )


def build_nested_object(depth):
    value = {}
    for _ in range(depth):
        value = {"a": value}
    return value


EDGE_CASE_STRINGS = [
    *("", " ", "\0", "\ud800", "a\r\nb: c", "%", "'\"\\", "{{", "../..", "²٣", "ßİ😀\u202e"),
    *("9" * 30, "9" * 5000, "-1", "nan", "1e999", "x" * 70_000),
    *("http://[", "https://a..b:99999/", "https://xn--/", "https://\u2100.example", "a@b"),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "9999-12-31", "0001-01-01"),
]
EDGE_CASE_NUMBERS = [0, -1, 2**31, 2**63, -(2**63) - 1, 10**400, 1.7e308, 5e-324]
EDGE_CASE_STRUCTURES = [
    None,
    True,
    [],
    {},
    [None],
    [[]],
    {"": None},
    *map(build_nested_object, (61, 70, 600)),
]
_DROPPED = object()


def _iter_paths(value, path=()):
    yield path
    if isinstance(value, dict | list) and len(path) < 12:
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from _iter_paths(value[key], (*path, key))


def _replace_at_path(value, path, replacement):
    if not path:
        return None if replacement is _DROPPED else replacement
    copy, key = value.copy(), path[0]
    if replacement is _DROPPED and len(path) == 1:
        del copy[key]
    else:
        copy[key] = _replace_at_path(value[key], path[1:], replacement)
    return copy


def mutate_json(document, seed):
    """Replace or remove one or two parts of valid JSON, so that it passes the first checks."""
    random = Random(seed)
    for _ in range(random.randint(1, 2)):
        candidates = random.choice(
            [EDGE_CASE_STRINGS, EDGE_CASE_NUMBERS, EDGE_CASE_STRUCTURES, [_DROPPED]]
        )
        document = _replace_at_path(
            document, random.choice(list(_iter_paths(document))), random.choice(candidates)
        )
    return document


def build_mutation_strategy(document):
    return st.integers(0, 2**32).map(lambda seed: mutate_json(document, seed))


def draw_examples(strategy, examples):
    """Return generated examples, for a test that runs them all against one system."""
    cases = []
    configure_hypothesis(examples)(given(strategy)(lambda case: cases.append(case)))()
    return cases
