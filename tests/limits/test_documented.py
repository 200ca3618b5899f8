"""The limits in the docs equal the constants in the source."""

import re
from importlib import import_module
from pathlib import Path

from zupflow.core import limits

DOCS = Path(__file__).parents[2] / "docs"
DOCUMENTED_LIMIT = re.compile(r"(\d[\d,]*) ?(\w*)<!--([\w.]+)\.(\w+)-->")
UNITS = {"": 1, "s": 1, "minutes": 60, "days": 86_400, "KiB": 2**10, "MiB": 2**20}
LIMITS_ON_OTHER_PAGES = {
    "MAX_PAGE_SIZE": ("reference/api.md", f"at most {limits.MAX_PAGE_SIZE},"),
    "IDEMPOTENCY_SECONDS": ("reference/api.md", f"For {limits.IDEMPOTENCY_SECONDS // 3600} hours"),
    "MAX_WAIT_SECONDS": ("guides/runs.md", f"at most {limits.MAX_WAIT_SECONDS},"),
    "MAX_TOOLS_PER_APP": ("guides/tools.md", f"{limits.MAX_TOOLS_PER_APP:,} tools"),
    "MAX_EARLIER_MESSAGES": (
        "reference/openai-endpoint.md",
        f"Up to {limits.MAX_EARLIER_MESSAGES:,},",
    ),
}


def test_every_limit_is_documented_with_the_value_of_its_constant():
    page = (DOCS / "reference/limits.md").read_text()
    documented_limits = DOCUMENTED_LIMIT.findall(page)
    assert len(documented_limits) == len(re.findall(r"<!--\w", page))
    for number, unit, module, name in documented_limits:
        source = import_module(module)
        assert getattr(source, name) == int(number.replace(",", "")) * UNITS[unit], name
    for page_path, expected_text in LIMITS_ON_OTHER_PAGES.values():
        assert expected_text in (DOCS / page_path).read_text()
    listed = {name for *_, module, name in documented_limits if module == "zupflow.core.limits"}
    assert listed | set(LIMITS_ON_OTHER_PAGES) == set(filter(str.isupper, vars(limits)))
