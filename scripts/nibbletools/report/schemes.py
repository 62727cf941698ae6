"""Sums the rows of each way to run a model's linear layers, so that the ways can be compared."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from nibbletools.report.entries import Entry

SCHEME_KEYS = ("group", "sparsity", "density")
LAYER_KEYS = ("m", "k", "n", "weights", "actorder", "bias")
UNREMARKABLE = {("cache", "cold"), ("layer", "linear"), ("sparsity", "none")}
ELEMENT_BYTES = {"f16": 2, "bf16": 2, "f32": 4}
FOUR_BIT_RECIPE = re.compile(r"int4wo|int8adq-int4w|marlin|uintx-4-|int8_dynamic_activation_intx_weight-4-")


@dataclass(frozen=True)
class Point:
    """One scheme at one token count, summed over every layer."""

    scheme: str
    tokens: int
    seconds: float
    speedup: float
    weight_bytes: float | None
    sqnr_db: float | None  # Of the worst layer.
    is_baseline: bool
    is_four_bit: bool


@dataclass(frozen=True)
class Race:
    """The schemes that ran the same layers on one device, by one method."""

    title: str
    is_model: bool
    of_recipes: bool  # The `linear` family; otherwise `dense` and `w4a16`.
    layers: int
    points: list[Point]
    left_out: int  # Sums that lack a layer or its baseline, and so would mislead.

    @cached_property
    def _by_tokens(self) -> dict[int, list[Point]]:
        groups = defaultdict(list)
        for point in self.points:
            groups[point.tokens].append(point)
        return dict(groups)

    def token_counts(self) -> list[int]:
        return sorted(self._by_tokens)

    def at(self, tokens: int) -> list[Point]:
        return self._by_tokens.get(tokens, [])


def pairs_text(pairs: Iterable[tuple[str, str]]) -> list[str]:
    return [f"{key}:{value}" for key, value in pairs if (key, value) not in UNREMARKABLE]


def is_product(entry: Entry) -> bool:
    return entry.row.family in ("dense", "w4a16", "linear") and all(entry.size(key) for key in "mkn")


def is_baseline(entry: Entry) -> bool:
    if entry.row.family == "linear":
        return entry.row.variant == "baseline" and entry.row.params.get("sparsity") == "none"
    return entry.row.family == "dense" and entry.row.variant == ("cublas" if entry.row.device == "cuda" else "auto")


def scheme_of(entry: Entry) -> str:
    name = entry.row.variant if entry.row.family == "linear" else f"{entry.row.family}/{entry.row.variant}"
    return " ".join([name, *pairs_text((key, entry.row.params[key]) for key in SCHEME_KEYS if key in entry.row.params)])


def title_of(entry: Entry) -> str:
    params = dict(entry.row.params)
    subject = params.pop("model", None) or f"K={params['k']} N={params['n']}"
    dtype = params.pop("dtype", "")
    rest = pairs_text((key, value) for key, value in params.items() if key not in SCHEME_KEYS + LAYER_KEYS)
    return ", ".join(filter(None, [subject, dtype, *rest, entry.origin.device]))


def shape_of(entry: Entry) -> tuple[int, int]:
    return entry.size("k"), entry.size("n")


def layer_count(entry: Entry) -> float:
    return max(entry.counters.get("layer_count", 1), 1)


def weight_bytes(entry: Entry) -> float | None:
    """A recipe reports them. For the other products they are the nominal bytes, less x and y."""
    if "weight_bytes" in entry.counters:
        return entry.counters["weight_bytes"]
    element = ELEMENT_BYTES.get(entry.row.params.get("dtype", ""))
    if entry.seconds is None or element is None or "bytes_per_second" not in entry.counters:
        return None
    return entry.counters["bytes_per_second"] * entry.seconds - entry.size("m") * sum(shape_of(entry)) * element


def point_of(entries: list[Entry], baseline_seconds: dict[tuple[int, int], float]) -> Point:
    first = entries[0]
    seconds = sum(layer_count(entry) * (entry.seconds or 0) for entry in entries)
    sizes = [layer_count(entry) * size for entry in entries if (size := weight_bytes(entry)) is not None]
    sqnrs = [entry.counters["sqnr_db"] for entry in entries if "sqnr_db" in entry.counters]
    is_four_bit_recipe = (
        FOUR_BIT_RECIPE.match(first.row.variant) is not None and first.row.params.get("sparsity") == "none"
    )
    return Point(
        scheme=scheme_of(first),
        tokens=first.size("m"),
        seconds=seconds,
        speedup=sum(layer_count(entry) * baseline_seconds[shape_of(entry)] for entry in entries) / seconds,
        weight_bytes=sum(sizes) if len(sizes) == len(entries) else None,
        sqnr_db=min(sqnrs) if len(sqnrs) == len(entries) else None,
        is_baseline=is_baseline(first),
        is_four_bit=first.row.family == "w4a16" or is_four_bit_recipe,
    )


def race_of(title: str, entries: list[Entry]) -> Race:
    shapes = {shape_of(entry) for entry in entries}
    sums: dict[tuple[int, str], list[Entry]] = defaultdict(list)
    baselines: dict[int, dict[tuple[int, int], float]] = defaultdict(dict)
    for entry in entries:
        sums[entry.size("m"), scheme_of(entry)].append(entry)
        if entry.seconds and is_baseline(entry):
            baselines[entry.size("m")][shape_of(entry)] = entry.seconds
    whole = [
        parts
        for (tokens, _), parts in sorted(sums.items())
        if all(part.seconds for part in parts) and set(map(shape_of, parts)) == shapes == baselines[tokens].keys()
    ]
    return Race(
        title=title,
        is_model="model" in entries[0].row.params,
        of_recipes=entries[0].row.family == "linear",
        layers=round(sum(map(layer_count, whole[0]))) if whole else 0,
        points=[point_of(parts, baselines[parts[0].size("m")]) for parts in whole],
        left_out=len(sums) - len(whole),
    )


def races_of(entries: Iterable[Entry]) -> list[Race]:
    """Those in which something besides the baseline ran, models before lone shapes."""
    groups: dict[tuple[str, bool], list[Entry]] = defaultdict(list)
    for entry in filter(is_product, entries):
        groups[title_of(entry), entry.row.family == "linear"].append(entry)
    races = [race_of(title, group) for (title, _), group in groups.items() if not all(map(is_baseline, group))]
    return sorted(races, key=lambda race: not race.is_model)
