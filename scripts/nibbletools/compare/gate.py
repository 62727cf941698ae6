"""Decides, row by row, whether a change did harm."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gbench import report  # type: ignore[import-not-found]

from nibbletools.errors import InputError
from nibbletools.results import Results, Row

SIGNIFICANCE = 0.05
REPETITIONS_FOR_U_TEST = 4  # with fewer, no outcome is significant
NOTABLE_ERROR = 0.25
NOTABLE_SQNR_DB = 1.0
ROWS_PER_CALL = 16


@dataclass
class Change:
    """A row that has a time on both sides."""

    before: Row
    after: Row
    ratio: float  # of the times, after over before
    noise: float
    p_value: float | None
    is_real: bool  # beyond the threshold, the noise and, where there is one, the U test
    accuracy_loss: str | None

    @property
    def faults(self) -> list[str]:
        slower = "slower" if self.is_real and self.ratio > 1 else None
        return [fault for fault in (slower, self.accuracy_loss) if fault]


@dataclass
class Comparison:
    changes: list[Change] = field(default_factory=list)  # worst first
    broken: list[tuple[str, str]] = field(default_factory=list)  # names, with what happened; these fail the gate
    remarks: list[tuple[str, str]] = field(default_factory=list)  # these do not

    @property
    def fault_count(self) -> int:
        return len(self.broken) + sum(bool(change.faults) for change in self.changes)

    def family_means(self) -> dict[str, tuple[int, float]]:
        """Each family's number of shared rows, and the geometric mean of their ratios."""
        ratios = defaultdict(list)
        for change in self.changes:
            ratios[change.after.family].append(change.ratio)
        return {family: (len(of), statistics.geometric_mean(of)) for family, of in sorted(ratios.items())}


def compare(before: Results, after: Results, threshold: float) -> Comparison:
    if not before.rows.keys() & after.rows.keys():
        raise InputError(f"{before.source} and {after.source} share no row")
    comparison = Comparison()
    for name, row in after.rows.items():
        _note_state(comparison, before.rows.get(name), row)
    comparison.broken += [(name, "gone") for name in before.rows if name not in after.rows]
    for name, p_value in _pair(before, after):
        comparison.changes.append(_judge(before.rows[name], after.rows[name], p_value, threshold))
    comparison.changes.sort(key=lambda change: (not change.faults, -change.ratio, change.after.name))
    return comparison


def _note_state(comparison: Comparison, before: Row | None, after: Row) -> None:
    if after.failure and before and before.failure:
        comparison.remarks.append((after.name, f"still fails: {after.failure}"))
    elif after.failure:
        comparison.broken.append((after.name, f"now fails: {after.failure}"))
    elif before is None:
        comparison.remarks.append((after.name, "new"))
    elif before.failure:
        comparison.remarks.append((after.name, "no longer fails"))
    elif before.seconds == 0 or after.seconds == 0:
        comparison.remarks.append((after.name, "has a time of zero"))


def _pair(before: Results, after: Results) -> Iterator[tuple[str, float | None]]:
    """The names that Google Benchmark's compare.py pairs, with the p-values of its U test.

    It gets only rows that have a time, as it would call a failed one 100% faster; all in one unit, as it drops rows
    whose units differ; and a few at a time, as its cost grows with the square of their number.
    """
    names = [row.name for row in before.timed_rows]
    repeated = any(len(row.times) >= REPETITIONS_FOR_U_TEST for row in before.timed_rows)
    for first in range(0, len(names), ROWS_PER_CALL):
        sides = (_document(results, names[first : first + ROWS_PER_CALL]) for results in (before, after))
        for entry in report.get_difference_report(*sides, utest=repeated):
            if entry["run_type"] == "iteration":
                yield entry["name"], entry["utest"].get("time_pvalue")


def _document(results: Results, names: list[str]) -> dict[str, Any]:
    rows = [row for name in names if (row := results.rows.get(name)) and not row.failure and row.seconds > 0]
    runs = [
        {"name": row.name, "run_type": "iteration", "time_unit": "s", "real_time": time, "cpu_time": time}
        for row in rows
        for time in row.times
    ]
    return {"benchmarks": runs}


def _judge(before: Row, after: Row, p_value: float | None, threshold: float) -> Change:
    if min(len(before.times), len(after.times)) < REPETITIONS_FOR_U_TEST:
        p_value = None
    ratio = after.seconds / before.seconds
    noise = max(_noise_of(before), _noise_of(after))
    # Rounded, so that a change of exactly the threshold is not beyond it.
    is_real = round(abs(ratio - 1), 9) > max(threshold, noise) and not (p_value and p_value >= SIGNIFICANCE)
    return Change(before, after, ratio, noise, p_value, is_real, _accuracy_loss(before, after))


def _noise_of(row: Row) -> float:
    """The interquartile range over the median: of the row's batches, or of its repetitions if that is larger."""
    within = row.counter("noise") or 0.0
    if len(row.times) < 2:
        return within
    low, median, high = statistics.quantiles(row.times, method="inclusive")
    if len(row.times) == 2:  # as after A B B A; quartiles between them would be a third of the true spread
        low, high = sorted(row.times)
    return max(within, (high - low) / median)


def _accuracy_loss(before: Row, after: Row) -> str | None:
    old, new = before.counter("error"), after.counter("error")
    if old is not None and new is not None and new > max(2 * old, NOTABLE_ERROR):
        return f"error rose from {old:.3g} to {new:.3g}"
    old, new = before.counter("sqnr_db"), after.counter("sqnr_db")
    if old is not None and new is not None and old - new > NOTABLE_SQNR_DB:
        return f"sqnr_db fell from {old:.1f} to {new:.1f}"
    return None
