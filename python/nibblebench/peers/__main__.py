"""The command line of scripts/peers."""

import argparse
import importlib.metadata
import importlib.util
import re
import subprocess
import sys
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any

from nibblebench import results
from nibblebench.errors import InputError, printable, run_tool
from nibblebench.paths import lock_results, same_file, user_path
from nibblebench.peers import output
from nibblebench.peers.plan import PEERS, Failure, Outcome, Peer, Task, complete, fastest, tasks_for
from nibblebench.peers.workers import run_tasks
from nibblebench.program import PROGRAM
from nibblebench.racing.runs import file_text

DISTRIBUTIONS = ("torch", "triton", "humming-kernels", "gemlite")


def parse_flags() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        prog="scripts/peers",
        allow_abbrev=False,
        description="Times other libraries on our problems. Other flags go to scripts/bench, which runs first.",
    )
    parser.add_argument(
        "--beside", type=user_path, metavar="RESULTS.json", help="take our rows from an earlier run on this machine"
    )
    parser.add_argument(
        "--peer",
        action="append",
        choices=[peer.name for peer in PEERS],
        help="repeatable; by default all that are installed",
    )
    parser.add_argument("--filter", default="", metavar="REGEX", help="keep the peers' rows whose names match")
    parser.add_argument(
        "--jobs", type=int, default=1, metavar="N", help="processes that compile at once; timing is always serial"
    )
    default_out = Path("results") / f"{datetime.now():%Y%m%d-%H%M%S}-peers.json"
    parser.add_argument(
        "--out", type=user_path, default=default_out, metavar="FILE", help="by default, a new file in results/"
    )
    flags, bench_flags = parser.parse_known_args()
    if flags.beside and bench_flags:
        raise InputError(f"'{bench_flags[0]}' is not a flag of this tool, and --beside does not run scripts/bench")
    if flags.beside and same_file(flags.beside, flags.out):
        raise InputError(f"--out={flags.out} would overwrite the file of --beside")
    if bench_flags and flags.out.is_file() and flags.out.stat().st_size and not results.holds_results(flags.out):
        raise InputError(f"--out={flags.out} holds no results and may be an input, so it will not be overwritten")
    if flags.jobs < 1:
        raise InputError(f"--jobs must be at least 1, not '{flags.jobs}'")
    try:
        flags.filter = re.compile(flags.filter)
    except re.error as error:
        raise InputError(f"--filter='{flags.filter}' is not a regular expression: {error}") from None
    return flags, bench_flags


def say(text: str) -> None:
    print(f"peers: {printable(text)}", file=sys.stderr, flush=True)


def installed_peers(names: list[str] | None) -> list[Peer]:
    chosen = [peer for peer in PEERS if not names or peer.name in names]
    missing = [peer for peer in chosen if importlib.util.find_spec(peer.package) is None]
    for peer in missing:
        message = f"{peer.name} needs the module '{peer.package}', which {sys.executable} lacks"
        if names:
            raise InputError(message)
        say(f"left out: {message}")
    return [peer for peer in chosen if peer not in missing]


def run_ours(bench_flags: list[str], out: Path) -> Path:
    path = out.with_name(f"{out.stem}-ours.json")
    status = subprocess.run(
        [PROGRAM, *bench_flags, f"--benchmark_out={path}"], stdout=sys.stderr, check=False
    ).returncode
    if status not in (0, 1):  # with 1, some rows failed and the rest are there
        raise InputError(f"scripts/bench ended with status {status}")
    return path


def threads_of(ours: results.Results) -> int:
    try:
        return max(int(ours.context["threads"]), 1)
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{ours.source}: not nibblebench results, whose context has threads") from None


def context_of(ours: results.Results) -> dict[str, Any]:
    context = ours.context | {
        "date": datetime.now().astimezone().isoformat(timespec="seconds"),
        "executable": "scripts/peers",
    }
    for name in DISTRIBUTIONS:
        for distribution in importlib.metadata.distributions(name=name):
            context.setdefault(f"{name.replace('-', '_')}_version", distribution.version)
    return context


def write(path: Path, context: dict[str, Any], tasks: list[Task], outcomes: list[tuple[Task, Outcome]]) -> None:
    rows = fastest(complete(outcomes, tasks))
    runs = [output.run_of(task, o) for task, o in rows if not (isinstance(o, Failure) and o.unsupported)]
    path.write_text(file_text(context, runs, finished=len(outcomes) == len(tasks)))


def main() -> int:
    flags, bench_flags = parse_flags()
    peers = installed_peers(flags.peer)
    flags.out.parent.mkdir(parents=True, exist_ok=True)
    ours = results.load(flags.beside or run_ours(bench_flags, flags.out))
    threads, context = threads_of(ours), context_of(ours)
    tasks = tasks_for(ours, peers, flags.filter)
    if not tasks:
        raise InputError(f"{ours.source}: no selected peer has a kernel for any of its rows; see docs/peers.md")

    outcomes: list[tuple[Task, Outcome]] = []
    with lock_results(flags.out):
        write(flags.out, context, tasks, outcomes)  # so that a bad path is found now
        say(f"preparing {len({task.name for task in tasks})} rows")
        try:
            for task, outcome in run_tasks(tasks, threads, flags.jobs):
                outcomes.append((task, outcome))
                if isinstance(outcome, Failure) and not outcome.unsupported:
                    say(f"{task.name} failed in {task.builder}: {outcome.reason}")
                write(flags.out, context, tasks, outcomes)  # a run that is killed keeps its rows
        finally:
            write(flags.out, context, tasks, outcomes)  # the last write may have been interrupted

    failures = [(task, outcome) for task, outcome in outcomes if isinstance(outcome, Failure)]
    for (peer, reason), count in Counter((t.peer.name, f.reason) for t, f in failures if f.unsupported).items():
        say(f"{peer} cannot run {count} of the problems: {reason}")
    print("Microseconds, and each peer's time over ours: below 1 the peer is faster.")
    print("Peers are held to the any-order tolerance, which is wider than ours: see docs/racing.md.\n")
    print(output.tables(fastest(outcomes), list(ours.rows)))
    print(f"Results: {printable(flags.out)}")
    return int(any(not failure.unsupported for _, failure in failures))


if __name__ == "__main__":
    run_tool("peers", main)
