"""The command line of scripts/compare."""

import argparse
import re
import sys
from pathlib import Path

from nibbletools.compare import race, text
from nibbletools.compare.gate import compare
from nibbletools.errors import InputError
from nibbletools.results import load

USAGE = """scripts/compare [options] BEFORE AFTER          two result files, or folders of shards
       scripts/compare [options] --git REV [FLAG...]   REV against the working tree
       scripts/compare [options] --binaries A B [FLAG...]"""
STATUS = """FLAGs go to the benchmark program. The exit status is 1 when a row is slower, less accurate, newly failing
or gone; 2 when the two sides cannot be compared; and otherwise 0."""


def parse_threshold(value: str) -> float:
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(%?)\s*", value)
    if not match or (not match[2] and 0 < float(match[1]) < 1):  # a bare 0.05 could mean 5% or 0.05%
        raise argparse.ArgumentTypeError(f"'{value}' is not a percentage, such as 5% or 0.5%")
    return float(match[1]) / 100


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="compare", usage=USAGE, epilog=STATUS, allow_abbrev=False)
    add = parser.add_argument
    add("--threshold", type=parse_threshold, default="5%", metavar="PERCENT", help="the slowdown to tolerate (5%%)")
    add("--markdown", action="store_true", help="print tables for a pull request")
    add("--allow-different-machines", action="store_true", help="compare although device_name or threads differ")
    sides = parser.add_mutually_exclusive_group()
    sides.add_argument("--git", metavar="REV", help="build REV apart, and run it in turn with the working tree")
    sides.add_argument("--binaries", nargs=2, metavar=("A", "B"), help="run two bundles or programs in turn")
    return parser


def result_paths(options: argparse.Namespace, rest: list[str]) -> tuple[Path, Path]:
    if options.git is not None or options.binaries:
        race.check_flags(rest)
        before, after = options.binaries or (str(race.check_out(options.git)), str(race.ROOT))
        return race.race(race.program_at(before), race.program_at(after), rest)
    if flags := [argument for argument in rest if argument.startswith("-")]:
        raise InputError(f"unknown flag '{flags[0]}'; --help lists the flags")
    if len(rest) != 2:
        raise InputError(f"two result files are needed, not {len(rest)}\nusage: {USAGE}")
    return Path(rest[0]), Path(rest[1])


def main(arguments: list[str] | None = None) -> int:
    options, rest = make_parser().parse_known_args(arguments)
    mixed = options.allow_different_machines
    before, after = (load(path, mixed_machines=mixed) for path in result_paths(options, rest))
    if before.machine != after.machine:
        difference = f"{before.source} ran on {before.machine}, but {after.source} on {after.machine}"
        if not mixed:
            raise InputError(f"{difference}; --allow-different-machines compares them anyway")
        print(f"compare: warning: {difference}", file=sys.stderr)
    comparison = compare(before, after, options.threshold)
    print(text.for_markdown(comparison) if options.markdown else text.for_terminal(comparison))
    return 1 if comparison.fault_count else 0
