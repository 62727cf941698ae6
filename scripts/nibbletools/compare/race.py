"""Runs two builds of the benchmark program against each other."""

import os
import subprocess
import sys
import time
from pathlib import Path

from nibbletools.errors import InputError

ROOT = Path(__file__).resolve().parents[3]
ORDER = ("before", "after", "after", "before")  # a steady drift then slows both sides equally
ROW_FAILED = 1
OWN_FLAGS = ("--benchmark_out", "--benchmark_list_tests")


def check_flags(flags: list[str]) -> None:
    for flag in flags:
        if flag.startswith(OWN_FLAGS):
            raise InputError(f"'{flag}' cannot be passed on, as the comparison needs the programs' results")


def program_at(path: str) -> Path:
    """Of a bundle, a checkout, or the program itself."""
    program = Path(path).absolute()
    if program.is_dir():
        program /= "scripts/bench"
    if not program.is_file() or not os.access(program, os.X_OK):
        raise InputError(f"'{path}' is neither a bundle nor a program")
    return program


def check_out(revision: str, root: Path = ROOT) -> Path:
    """Puts the revision in a clone beside the builds, which is kept so that the next build is incremental."""
    if not (root / ".git").exists():
        raise InputError(f"--git needs a git checkout, which {root} is not; --binaries compares two bundles")
    unknown = f"'{revision}' is not a commit of {root}"
    commit = _git(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}", complaint=unknown)
    _git(root, "cat-file", "-e", f"{commit}:scripts/bench", complaint=f"'{revision}' has no scripts/bench")
    clone = root / "build-compare"
    if not (clone / ".git").exists():
        _git(root, "clone", "--shared", "--no-checkout", ".", str(clone))
        (root / ".deps").mkdir(exist_ok=True)
        (clone / ".deps").symlink_to("../.deps")  # one set of dependencies for both sides
    _git(clone, "checkout", "--force", "--detach", commit)
    return clone


def race(before: Path, after: Path, flags: list[str]) -> tuple[Path, Path]:
    """Returns the folders of the two sides' results."""
    programs = {"before": before, "after": after}
    for program in programs.values():
        _run(program, ["--version"], allowed=0)  # both are built before either is timed
    folder = Path("results", f"compare-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")
    for turn, side in enumerate(ORDER, 1):
        print(f"compare: run {turn} of {len(ORDER)}, {side}", file=sys.stderr)
        (folder / side).mkdir(parents=True, exist_ok=True)
        _run(programs[side], [*flags, f"--benchmark_out={folder / side / f'{turn}.json'}"], allowed=ROW_FAILED)
    print(f"compare: the results are in {folder}", file=sys.stderr)
    return folder / "before", folder / "after"


def _run(program: Path, flags: list[str], allowed: int) -> None:
    status = subprocess.run([program, *flags], stdout=subprocess.DEVNULL, check=False).returncode
    if status not in (0, allowed):
        raise InputError(f"{program} ended with status {status}")


def _git(folder: Path, *arguments: str, complaint: str = "") -> str:
    done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise InputError(complaint or f"git {arguments[0]} failed: {done.stderr.strip()}")
    return done.stdout.strip()
