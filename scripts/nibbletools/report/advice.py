"""Which scheme to serve a model with, at each token count."""

from dataclasses import dataclass

from nibbletools.report.schemes import Point, Race

SCOPE = (
    "This covers the linear layers only: not attention, the KV cache, norms or the output head. SQNR is that of the "
    "worst layer's output, on the inputs that were benchmarked; it is no measure of the model's quality."
)
WIDEST_COLUMN = 80  # One long name does not widen every line.
HEADING = ("tokens", "fastest", "speed-up", "SQNR (dB)", "memory saved", "time (ms)")


@dataclass(frozen=True)
class Advice:
    title: str
    lines: list[tuple[str, ...]]  # Under HEADING.
    remarks: list[str]


def significant(value: float | None, unit: float) -> str:
    if value is None:
        return ""
    return f"{value / unit:.0f}" if abs(value / unit) >= 1000 else f"{value / unit:#.4g}"


def size_text(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6)):
        if abs(size) >= scale:
            return f"{size / scale:.2f} {unit}"
    return f"{size / 1e3:.2f} kB"


def tokens_text(count: int) -> str:
    return f"{count} token" if count == 1 else f"{count} tokens"


def fastest(race: Race, tokens: int, min_sqnr_db: float) -> Point:
    """Dense always qualifies, so there is one. Only recipes measure their SQNR, so only they are held to it."""

    def qualifies(point: Point) -> bool:
        return point.is_baseline or not race.of_recipes or (point.sqnr_db is not None and point.sqnr_db >= min_sqnr_db)

    return min(filter(qualifies, race.at(tokens)), key=lambda point: point.seconds)


def line_of(best: Point, rivals: list[Point]) -> tuple[str, ...]:
    dense_bytes = next(point.weight_bytes for point in rivals if point.is_baseline)
    saved = "-"
    if dense_bytes and best.weight_bytes is not None and not best.is_baseline:
        saved = f"{size_text(dense_bytes - best.weight_bytes)} ({1 - best.weight_bytes / dense_bytes:.0%})"
    return (
        str(best.tokens),
        best.scheme,
        f"{best.speedup:.2f}x",
        "-" if best.sqnr_db is None else f"{best.sqnr_db:.1f}",
        saved,
        significant(best.seconds, 1e-3),
    )


def crossover(race: Race) -> str:
    """Where the fastest 4-bit scheme, of any accuracy, stops beating dense."""
    best: dict[int, float] = {}
    for point in race.points:
        if point.is_four_bit:
            best[point.tokens] = max(point.speedup, best.get(point.tokens, 0))
    if not best:
        return "No 4-bit scheme was measured."
    counts = sorted(best)
    stop = next((count for count in counts if best[count] <= 1), None)
    if stop is None:
        return f"4-bit beats dense at every measured count, up to {tokens_text(counts[-1])} ({best[counts[-1]]:.2f}x)."
    where = f"at {tokens_text(stop)} ({best[stop]:.2f}x)"
    if stop == counts[0]:
        text = f"4-bit does not beat dense {where}, the fewest measured."
    else:
        text = f"4-bit stops beating dense {where}; it still wins at {counts[counts.index(stop) - 1]}."
    later_wins = [str(count) for count in counts if count > stop and best[count] > 1]
    return text + (f" It wins at {', '.join(later_wins)}." if later_wins else "")


def advise(race: Race, min_sqnr_db: float) -> Advice:
    remarks = []
    if race.points:
        rule = f"Recipes with an SQNR of at least {min_sqnr_db:g} dB"
        if not race.of_recipes:
            rule = "These rows have no SQNR (rows from --recipe do), so this ranks by speed alone"
        remarks += [crossover(race), f"{rule}. Linear layers summed: {race.layers}."]
    if race.left_out:
        remarks.append(f"Sums left out, as a layer or its dense baseline is missing or failed: {race.left_out}.")
    lines = [line_of(fastest(race, tokens, min_sqnr_db), race.at(tokens)) for tokens in race.token_counts()]
    return Advice(race.title, lines, remarks)


def terminal_text(advices: list[Advice]) -> str:
    blocks = []
    for advice in advices:
        lines = [HEADING, *advice.lines] if advice.lines else []
        widths = [min(WIDEST_COLUMN, max(map(len, column))) for column in zip(*lines, strict=True)]
        table = [
            "  ".join(
                cell.ljust(width) if name == "fastest" else cell.rjust(width)
                for name, cell, width in zip(HEADING, line, widths, strict=True)
            )
            for line in lines
        ]
        blocks.append("\n  ".join([advice.title, *table, *advice.remarks]))
    return "\n\n".join([*blocks, SCOPE])
