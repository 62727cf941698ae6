"""nb.bench and nb.compare."""

import contextlib
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import _nibblebench as native
import torch

from nibblebench.errors import printable
from nibblebench.paths import user_path, write_whole
from nibblebench.racing import runs
from nibblebench.racing.devices import harness_on
from nibblebench.racing.entrant import Checks, Entrant, Function
from nibblebench.racing.operands import leaves, tensor_of
from nibblebench.racing.runs import Timing
from nibblebench.racing.variants import DTYPES
from nibblebench.results import FORMAT

ADVICE = {
    "changed one of its inputs": "If it is meant to, mark that argument with nb.Out or nb.InOut",
    "on other values": "If the function is not meant to follow every argument, name those that it does in redraw=",
    "but must give": "If the shapes of its results depend on the values, pass redraw=[]",
}


def bench(
    function: Function,
    *args: Any,
    reference: Function | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    redraw: Sequence[int] | None = None,
    cache: str = "cold",
    launch: str = "graph",
    load: str = "burst",
    min_time: float | None = None,
) -> Timing:
    """Checks and times `function(*args)` on the device of its tensors. See docs/racing.md.

    Raises WrongResult unless it agrees with `reference(*args)` before timing, after it, and on other values.
    """
    checks = Checks(reference, rtol, atol, redraw)
    _, rounds = _race({"": function}, args, checks, native.Method(cache, launch, load), 1, min_time)
    return rounds[""][0]


def compare(
    functions: Mapping[str, Function],
    *args: Any,
    reference: Function | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    redraw: Sequence[int] | None = None,
    cache: str = "cold",
    launch: str = "graph",
    load: str = "burst",
    min_time: float | None = None,
    rounds: int = 5,
    json: str | os.PathLike[str] | None = None,
) -> dict[str, Timing]:
    """As `bench`, for several functions that take turns. Prints a table, and writes a results file if one is named."""
    if not isinstance(functions, Mapping) or not functions:
        raise native.InputError("compare takes a dict of names and functions, with at least one")
    for name in functions:
        if not isinstance(name, str) or not name or (json is not None and re.search("[/:]", name)):
            raise native.InputError(f"{name!r} cannot be a name: give text, for a results file without / and :")
    if not isinstance(rounds, int) or rounds < 1:
        raise native.InputError(f"rounds must be a whole number from 1, not {rounds!r}")
    checks = Checks(reference, rtol, atol, redraw)
    context, timed = _race(functions, args, checks, native.Method(cache, launch, load), rounds, min_time)
    timings = {name: Timing.of_rounds(own) for name, own in timed.items()}
    print(_table(timings))
    if json is not None:
        modes = ([] if launch == "graph" else [f"launch:{launch}"]) + ([] if load == "burst" else [f"load:{load}"])
        device = _device_of(functions, args).type
        tail = "/".join([*_pairs_of(args), *modes, f"cache:{cache}", "manual_time"])
        entries = [
            runs.run_of(f"python/{device}/{name}/{tail}", timing, index, rounds)
            for name, own in timed.items()
            for index, timing in enumerate(own)
        ]
        write_whole(user_path(os.fspath(json)), runs.file_text(context, entries).encode())
    return timings


def _race(
    functions: Mapping[str, Function],
    args: Sequence[Any],
    checks: Checks,
    method: Any,
    rounds: int,
    min_time: float | None,
) -> tuple[dict[str, str], dict[str, list[Timing]]]:
    """A results file's context, and each function's rounds."""
    for function in (*functions.values(), *([] if checks.reference is None else [checks.reference])):
        if not callable(function):
            raise native.InputError(f"a function is needed, not {type(function).__name__}")
    for name, value in (("rtol", checks.rtol), ("atol", checks.atol), ("min_time", min_time)):
        if value is not None and not (value >= 0 and (name == "atol" or value < math.inf)):
            raise native.InputError(f"{name} must be a number from 0, not {value!r}")
    device = _device_of(functions, args)
    with harness_on(device) as harness, torch.no_grad(), contextlib.ExitStack() as stack:
        ordinal, _, threads = native.place_of(harness)
        entrants = [Entrant(function, args, device, checks) for function in functions.values()]
        guests = [stack.enter_context(contextlib.closing(entrant.guest())) for entrant in entrants]
        workloads = [native.Workload(guest, ordinal, own.bytes) for guest, own in zip(guests, entrants, strict=True)]
        try:
            fields = native.race(harness, list(zip(functions, workloads, strict=True)), method, rounds, min_time)
        except native.WrongResult as error:
            advice = [text for sign, text in ADVICE.items() if sign in str(error)]
            raise native.WrongResult(". ".join([str(error), *advice[:1]])) from None
        timed = {}
        for name, entrant, guest, own in zip(functions, entrants, guests, fields, strict=True):
            notes = (*entrant.notes, *(["results not rotated"] if guest.keeps_results else []))
            timed[name] = [replace(timing, notes=timing.notes + notes) for timing in (Timing(**each) for each in own)]
        context = {"nibblebench_format": FORMAT, "device_name": harness.name, "threads": threads}
    context |= {"nibblebench_version": native.version, "torch_version": torch.__version__, "executable": "nb.compare"}
    context["date"] = datetime.now().astimezone().isoformat(timespec="seconds")
    return {key: str(value) for key, value in context.items()}, timed


def _device_of(functions: Mapping[str, Function], args: Sequence[Any]) -> torch.device:
    """Tensors on the CPU may go with those of a GPU, as scalars do."""
    for function in functions.values():
        devices = {tensor.device for tensor in map(tensor_of, leaves((function, args))) if tensor.numel() > 0}
        if not devices:
            raise native.InputError(
                "no argument is a tensor with elements. Pass tensors as arguments, as in bench(torch.mm, x, w): "
                "those in a closure cannot be rotated or checked"
            )
    others = {device for device in devices if device.type != "cpu"}
    if len(others) > 1:
        raise native.InputError(
            f"the tensors are on {' and '.join(sorted(map(str, others)))}, but a race has one device"
        )
    return (others or devices).pop()


def _pairs_of(args: Sequence[Any]) -> list[str]:
    tensors = [tensor_of(leaf) for leaf in leaves(args)]
    names = {dtype: name for name, dtype in DTYPES.items()}
    types = dict.fromkeys(names.get(own.dtype, str(own.dtype).removeprefix("torch.")) for own in tensors)
    shapes = ("x".join(map(str, own.shape)) or "1" for own in tensors)
    return [f"shapes:{','.join(shapes)}", f"dtype:{','.join(types)}"]


def _table(timings: dict[str, Timing]) -> str:
    best = min(timing.seconds for timing in timings.values())
    width = max(len(printable(name)) for name in timings)
    lines = [f"{'':{width}}  {'time (us)':>10}  {'over best':>9}  {'noise':>6}  {'error':>5}"]
    for name, timing in timings.items():
        noise = "-" if timing.noise is None else f"{timing.noise:.1%}"
        figures = f"{timing.seconds * 1e6:10.2f}  {timing.seconds / best:8.2f}x  {noise:>6}  {timing.error:5.2f}"
        lines.append(f"{printable(name):{width}}  {figures}  {'; '.join(timing.notes)}".rstrip())
    return "\n".join(lines)
