"""Checks the docs' links, paths and settings against the repository."""

import re
import subprocess
import sys
from pathlib import Path

import msgspec

from zupflow.core.settings import Settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*/*.md"))]


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_resolve_and_the_readme_lists_every_page():
    broken = []
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
    assert [
        page.name for page in PAGES[1:] if str(page.relative_to(ROOT)) not in PAGES[0].read_text()
    ] == []


def test_table_rows_have_as_many_cells_as_their_header():
    malformed_rows = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for table in re.findall(r"(?:^\|.*\n)+", page.read_text(), re.MULTILINE):
            header, *rows = table.replace(r"\|", "").splitlines()
            malformed_rows += [row for row in rows if row.count("|") != header.count("|")]
    assert malformed_rows == []


def test_repository_paths_exist():
    pattern = re.compile(r"`((?:zupflow|actors|conformance|tests|deploy|docs)/[\w./-]*)`")
    paths = {path for page in PAGES for path in pattern.findall(page.read_text())}
    meta_keys = set(re.findall(r"`(zupflow/\w+)`", (ROOT / "docs/guides/tools.md").read_text()))
    assert "zupflow/core/schedules.py" in paths
    assert sorted(path for path in paths - meta_keys if not (ROOT / path).exists()) == []


def test_every_setting_is_listed():
    page = (ROOT / "docs/reference/settings.md").read_text()
    names = [field.name for field in msgspec.structs.fields(Settings)]
    variables = ["OTEL_*" if name == "tracing" else name.upper() for name in names]
    assert [variable for variable in variables if f"`{variable}`" not in page] == []


def test_the_examples_of_extending_run_as_written(tmp_path):
    files = re.findall(
        r"```python\n# (\S+)\n(.*?)```", (ROOT / "docs/guides/extending.md").read_text(), re.DOTALL
    )
    for name, source in files:
        (tmp_path / name).write_text(source)
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:schemathesis",
        "-o",
        f"pythonpath={ROOT}",
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed" in result.stdout, result.stdout + result.stderr
