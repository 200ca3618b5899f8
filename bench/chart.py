"""The chart of `docs/operations/performance.md`: each throughput beside its peer's."""

from collections.abc import Sequence
from html import escape

from bench.measuring import BenchmarkRow

_WIDTH, _LABEL_WIDTH, _MAX_BAR_WIDTH, _ROW_HEIGHT = 800, 230, 330, 54
_LABELS_BY_SUFFIX = {
    "Standard run, many at once": "Runs in process",
    "Standard run over HTTP": "Runs over HTTP",
    "Standard run on PostgreSQL": "Runs on PostgreSQL",
    "through run events": "Streamed tokens, by CPU time",
    "No-op jobs": "No-op jobs",
    "Flow messages": "Flow messages",
}


def render_chart(rows: Sequence[BenchmarkRow]) -> str:
    visible_rows = [
        (label, row)
        for suffix, label in _LABELS_BY_SUFFIX.items()
        for row in rows
        if row.description.endswith(suffix)
    ]
    height = 16 + _ROW_HEIGHT * len(visible_rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" '
        f'width="{_WIDTH}" font-family="sans-serif" font-size="13" fill="#1c1c28">',
        f'<rect width="{_WIDTH}" height="{height}" rx="8" fill="#fff"/>',
    ]
    for index, (label, row) in enumerate(visible_rows):
        top, scale = 14 + _ROW_HEIGHT * index, _MAX_BAR_WIDTH / max(row.value, row.baseline_value)
        parts.append(f'<text x="14" y="{top + 23}">{escape(label)}</text>')
        parts += _render_bar(
            top, row.value * scale, "#4650c8", f"Zupflow {row.value:,.0f}/s, {row.ratio:.1f}×"
        )
        parts += _render_bar(
            top + 20,
            row.baseline_value * scale,
            "#b4b6c4",
            f"{row.baseline_name} {row.baseline_value:,.0f}/s",
        )
    return "\n".join([*parts, "</svg>\n"])


def _render_bar(top: int, length: float, fill: str, label: str) -> list[str]:
    return [
        f'<rect x="{_LABEL_WIDTH}" y="{top}" width="{length:.0f}" height="17" rx="2" '
        f'fill="{fill}"/>',
        f'<text x="{_LABEL_WIDTH + length + 8:.0f}" y="{top + 13}">{escape(label)}</text>',
    ]
