"""A comparison as text, for a terminal or for a pull request."""

from collections.abc import Sequence

from nibbletools.compare.gate import Change, Comparison
from nibbletools.results import flag_counts

Table = list[Sequence[str]]  # the first line is the heading

WIDEST_COLUMN = 60  # one long error message does not widen every line
CHANGES_HEADING = ("change", "before", "after", "noise", "p", "verdict", "row")


def for_terminal(comparison: Comparison) -> str:
    tables = (_states(comparison), _changes(comparison.changes), _means(comparison))
    parts = [_aligned(table) for table in tables if len(table) > 1]
    return "\n\n".join([*parts, *_doubts(comparison), _verdict(comparison)])


def for_markdown(comparison: Comparison) -> str:
    notable = [change for change in comparison.changes if change.is_real or change.faults]
    rest = [change for change in comparison.changes if not (change.is_real or change.faults)]
    tables = (_means(comparison), _states(comparison), _changes(notable))
    parts = [f"**{_verdict(comparison)}**", *_doubts(comparison)]
    parts += [_markdown(table) for table in tables if len(table) > 1]
    if rest:
        parts += [f"<details><summary>Unchanged rows: {len(rest)}</summary>", _markdown(_changes(rest)), "</details>"]
    return "\n\n".join(parts)


def _verdict(comparison: Comparison) -> str:
    faster = sum(change.is_real and change.ratio < 1 for change in comparison.changes)
    counts = f"{comparison.fault_count} worse, {faster} faster, {len(comparison.changes)} compared"
    return f"{'FAILED' if comparison.fault_count else 'Passed'}: {counts}"


def _doubts(comparison: Comparison) -> list[str]:
    before = flag_counts(change.before for change in comparison.changes)
    after = flag_counts(change.after for change in comparison.changes)
    return [f"Rows in doubt {side} ({counts})" for side, counts in (("before", before), ("after", after)) if counts]


def _states(comparison: Comparison) -> Table:
    broken = [(f"FAIL {state}", name) for name, state in comparison.broken]
    return [("state", "row"), *broken, *((state, name) for name, state in comparison.remarks)]


def _changes(changes: list[Change]) -> Table:
    return [CHANGES_HEADING, *map(_cells, changes)]


def _cells(change: Change) -> Sequence[str]:
    verdict = "FAIL " + ", ".join(change.faults) if change.faults else "faster" if change.is_real else ""
    p_value = "-" if change.p_value is None else f"{change.p_value:.3f}"
    times = (_duration(change.before.seconds), _duration(change.after.seconds))
    return (f"{change.ratio - 1:+.1%}", *times, f"{change.noise:.1%}", p_value, verdict, change.after.name)


def _means(comparison: Comparison) -> Table:
    lines = [(f"{mean - 1:+.1%}", str(count), family) for family, (count, mean) in comparison.family_means().items()]
    return [("geometric mean", "rows", "family"), *lines]


def _duration(seconds: float) -> str:
    units = ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"))
    scale, unit = next(((scale, unit) for scale, unit in units if seconds >= scale), (1e-9, "ns"))
    return f"{seconds / scale:.4g} {unit}"


def _aligned(table: Table) -> str:
    widths = [min(WIDEST_COLUMN, max(len(line[column]) for line in table)) for column in range(len(table[0]) - 1)]
    return "\n".join("  ".join([*map(str.ljust, line, widths), line[-1]]) for line in table)


def _markdown(table: Table) -> str:
    heading, *lines = table
    quoted = {column for column, title in enumerate(heading) if title in ("state", "row", "family")}
    body = ([_code(cell) if column in quoted else cell for column, cell in enumerate(line)] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in (heading, ["---"] * len(heading), *body))


def _code(text: str) -> str:
    """Inside a code span nothing is markup, but for the span's own end and the cell's."""
    return "`" + text.replace("`", "'").replace("|", "\\|") + "`"
