"""Which peer runs which of our rows."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from nibblebench.racing.runs import Timing
from nibblebench.results import Results, Row

# The pairs that a plain row may have. Any other marks a mode or the user's data, which peers do not repeat.
PLAIN_KEYS = {
    "model",
    "tp",
    "m",
    "k",
    "n",
    "dtype",
    "group",
    "tokens",
    "hidden",
    "residual",
    "quant",
    "bits",
    "rows",
    "cols",
}
PLAIN_MOE_KEYS = {"inner", "experts", "top_k", "recipe", "routing", "activation", "limit", "alpha", "bias"}
PLAIN_PAIRS = {("cache", "cold"), ("sparsity", "none"), ("layer", "linear")}
MOST_TASKS_PER_WORKER = 32  # a crash costs a worker all that it has compiled


@dataclass(frozen=True)
class Peer:
    name: str
    package: str
    builder: str  # module.function in this package, a variant's `prepare`
    rows: str  # a pattern for family/device/variant
    moe_builders: tuple[str, ...] = ()  # each is timed, and the fastest counts
    moe_recipes: str = ""  # a pattern
    changes: dict[str, str] = field(default_factory=dict, compare=False)  # to the problem of our row


DYNAMIC_RECIPES = r"linear/\w+/int8dq|linear/cuda/float8dq(-tensor|-row)?"
HUMMING_RECIPES = r"mxfp4wo|nvfp4wo|float8dq-block|int4wo-\d+-symm"
HUMMING_EXPERTS = rf"{HUMMING_RECIPES}|int4wo-\d+"
PEERS = (
    Peer(
        "torch",
        "torch",
        "pytorch.eager",
        rf"(dense|w4a16|rmsnorm_quant|unpack)/\w+/auto|linear/\w+/int4wo-\d+|{DYNAMIC_RECIPES}",
        ("routed_layers.grouped_mm",),
        "baseline",
    ),
    Peer("torch-compile", "torch", "pytorch.compiled", rf"(rmsnorm_quant|unpack)/\w+/auto|{DYNAMIC_RECIPES}"),
    Peer(
        "humming",
        "humming",
        "packages.humming",
        rf"w4a16/cuda/auto|linear/cuda/({HUMMING_RECIPES}|float8dq-mxfp4w)",
        ("routed_layers.indexed", "routed_layers.grouped_contiguous"),
        HUMMING_EXPERTS,
    ),
    Peer("humming-symmetric", "humming", "packages.humming", "w4a16/cuda/auto", changes={"zeros": "symmetric"}),
    Peer("gemlite", "gemlite", "packages.gemlite", "w4a16/cuda/auto"),
)


@dataclass(frozen=True)
class Task:
    peer: Peer
    ours: Row
    builder: str

    @property
    def name(self) -> str:
        """Our row's name, with the peer as its variant. In `linear` the recipe follows."""
        family, device, variant, rest = self.ours.name.split("/", 3)
        return "/".join((family, device, self.peer.name + (f"-{variant}" if family == "linear" else ""), rest))


@dataclass(frozen=True)
class Failure:
    reason: str
    unsupported: bool = False
    fatal: bool = False  # its process can run nothing more


Outcome = Timing | Failure


def tasks_for(results: Results, peers: Iterable[Peer], name_filter: re.Pattern[str]) -> list[Task]:
    rows = [row for row in results.timed_rows if _is_plain(row)]
    tasks = [Task(peer, row, builder) for peer in peers for row in rows for builder in _builders(peer, row)]
    return [task for task in tasks if name_filter.search(task.name)]


def _builders(peer: Peer, row: Row) -> tuple[str, ...]:
    kind = f"{row.family}/{row.device}/{row.variant}"
    if kind == "moe/cuda/auto" and re.fullmatch(peer.moe_recipes, row.params.get("recipe", "")):
        return peer.moe_builders
    return (peer.builder,) if re.fullmatch(peer.rows, kind) else ()


def complete(outcomes: list[tuple[Task, Outcome]], tasks: list[Task]) -> list[tuple[Task, Outcome]]:
    """Without the rows that have a way still to be timed, which may be the peer's faster one."""
    waiting = Counter(task.name for task in tasks) - Counter(task.name for task, _ in outcomes)
    return [(task, outcome) for task, outcome in outcomes if task.name not in waiting]


def fastest(outcomes: list[tuple[Task, Outcome]]) -> list[tuple[Task, Outcome]]:
    """One for each name. Where a peer has several ways to run a row, the label tells how each did."""
    by_name: dict[str, list[tuple[Task, Outcome]]] = {}
    for task, outcome in outcomes:
        by_name.setdefault(task.name, []).append((task, outcome))
    chosen = []
    for ways in by_name.values():
        task, best = min(ways, key=lambda way: way[1].seconds if isinstance(way[1], Timing) else float("inf"))
        if len(ways) > 1 and isinstance(best, Timing):
            times = ", ".join(
                f"{way.builder.split('.')[1]} {f'{own.seconds * 1e6:.2f} us' if isinstance(own, Timing) else 'failed'}"
                for way, own in ways
            )
            best = replace(best, notes=(times, *best.notes))
        chosen.append((task, best))
    return chosen


def share_out(tasks: list[Task], workers: int) -> list[list[Task]]:
    """Even shares, no more of them than workers if that can be. Each has one peer, so a crash spares the others."""
    groups = [[task for task in tasks if task.peer == peer] for peer in dict.fromkeys(task.peer for task in tasks)]
    for size in range(1, MOST_TASKS_PER_WORKER + 1):
        counts = [-(-len(group) // size) for group in groups]
        if sum(counts) <= workers:
            break
    return [group[first::count] for group, count in zip(groups, counts, strict=True) for first in range(count)]


def _is_plain(row: Row) -> bool:
    keys = PLAIN_KEYS | PLAIN_MOE_KEYS if row.family == "moe" else PLAIN_KEYS
    plain = all(key in keys or (key, value) in PLAIN_PAIRS for key, value in row.params.items())
    return plain and "cache" in row.params and row.params.get("routing") != "given"
