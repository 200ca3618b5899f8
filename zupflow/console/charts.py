"""Computes chart geometry in percent of the plot area, so that it scales without JavaScript."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Column:
    """The bars of one period, with its label in `start` and its tooltip text in `readings`."""

    left: float
    width: float
    heights: list[float]  # one for each series, drawn from the back to the front
    start: str
    readings: str


@dataclass(frozen=True)
class Chart:
    """A bar chart that is ready to render."""

    title: str
    headline: str
    note: str
    series: list[str]
    ticks: list[str]  # from the top down
    columns: list[Column]
    empty: bool


def build_chart(
    title: str,
    headline: str,
    note: str,
    period_labels: Sequence[str],
    series: dict[str, list[float]],
    format_value: Callable[[float], str],
) -> Chart:
    """Lay out a bar chart with one column for each of `period_labels`.

    Args:
        title: The chart's heading.
        headline: The formatted total.
        note: The text that follows `headline`.
        period_labels: The start of each period, formatted.
        series: Each series' name, and its value in each period.
        format_value: Formats a value for ticks and tooltips.
    """
    max_value = max(max(values) for values in series.values())
    axis_maximum, column_pitch = _compute_axis_maximum(max_value), 100 / len(period_labels)
    columns = [
        Column(
            round(column_pitch * (index + 0.14), 2),
            round(column_pitch * 0.72, 2),
            [_compute_height(values[index], axis_maximum) for values in series.values()],
            period_label,
            ", ".join(f"{name} {format_value(values[index])}" for name, values in series.items()),
        )
        for index, period_label in enumerate(period_labels)
    ]
    return Chart(
        title,
        headline,
        note,
        [*series],
        [format_value(axis_maximum), format_value(axis_maximum / 2), "0"],
        columns,
        not max_value,
    )


def _compute_axis_maximum(max_value: float) -> float:
    """Return a round number of at least `max_value` whose half is also round."""
    if max_value <= 0:
        return 2
    unit = 10.0 ** math.floor(math.log10(max(max_value, 0.02)))
    return next(unit * step for step in (2, 4, 6, 8, 10) if unit * step >= max_value)


def _compute_height(value: float, axis_maximum: float) -> float:
    return round(max(100 * value / axis_maximum, 1.5), 1) if value else 0
