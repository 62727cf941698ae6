"""Fits the constants by which the GEMM chooses its tiles to timings of random shapes, and gives the model's loss.

The loss is how much slower the model's choice is than the best tiling that was timed. Every fourth shape is held out.
"""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
from scipy.optimize import least_squares

from nibblebench.errors import InputError, run_tool

Floats: TypeAlias = npt.NDArray[np.float64]
Model = Callable[[Floats], Floats]

HEURISTICS = Path(__file__).resolve().parents[1] / "kernels/gemm/heuristics"
HEADER = HEURISTICS / "cost_constants.hpp"
CONSTANT = re.compile(r"^(  double \w+ = )([^;]+);", re.MULTILINE)
HELD_OUT_EVERY = 4
INERTIA = 0.15  # Doubling a constant costs as much as one timing that is missed by 10%.
SCALE_WEIGHT = 0.3  # Only the ranking matters, but the constants should keep their meaning.


@dataclass(frozen=True)
class Shape:
    rows: slice  # Of the model's times.
    measured: Floats
    has_pass: bool  # The timings include the quantization of x, which the model leaves out.


def read_shapes(path: Path, first: int) -> list[Shape]:
    shapes = []
    for line in path.read_text().splitlines()[1:]:
        entry = json.loads(line)
        times = np.array([time for _, time in sorted(entry["us"].items())])
        shapes.append(Shape(slice(first, first + len(times)), times, entry["has_pass"]))
        first += len(times)
    return shapes


def misses(predicted: Floats, shape: Shape) -> Floats:
    """Relative errors, less what the shape's tilings share. Those far from the best count less."""
    weights = (shape.measured.min() / shape.measured) ** 3
    errors = predicted[shape.rows] - shape.measured
    shared = np.average(errors, weights=weights)
    kept = 0 if shape.has_pass else SCALE_WEIGHT
    return np.asarray(weights * (errors - (1 - kept) * shared) / shape.measured)


def fit(model: Model, start: Floats, shapes: list[Shape]) -> Floats:
    def residuals(logarithms: Floats) -> Floats:
        predicted = model(start * np.exp(logarithms))
        return np.concatenate([*(misses(predicted, shape) for shape in shapes), INERTIA * logarithms])

    def slopes(logarithms: Floats) -> Floats:
        step = 0.02  # The model computes partly in f32.
        moves = step * np.eye(len(start))
        rises = [residuals(logarithms + move) - residuals(logarithms - move) for move in moves]
        return np.array(rises).T / (2 * step)

    found = least_squares(residuals, np.zeros(len(start)), slopes, loss="soft_l1", f_scale=0.05, max_nfev=30)
    return np.array([float(f"{value:.3g}") for value in start * np.exp(found.x)])


def loss_text(predicted: Floats, shapes: list[Shape]) -> str:
    losses = np.array([shape.measured[predicted[shape.rows].argmin()] / shape.measured.min() - 1 for shape in shapes])
    return f"mean {losses.mean():.1%}, worst {losses.max():.1%}"


def read_card(path: Path, first: int) -> list[Shape]:
    try:
        shapes = read_shapes(path, first)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"cannot read timings from {path}: {error}") from None
    if len(shapes) < HELD_OUT_EVERY:
        raise InputError(f"{path} has {len(shapes)} shapes, but a fit needs at least {HELD_OUT_EVERY}")
    return shapes


def split(shapes: list[Shape]) -> tuple[list[Shape], list[Shape]]:
    """Those to fit to, and those held out. Every card times the same shapes in the same order."""
    training = [shape for index, shape in enumerate(shapes, 1) if index % HELD_OUT_EVERY]
    return training, shapes[HELD_OUT_EVERY - 1 :: HELD_OUT_EVERY]


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/fit-cost-model", description=__doc__)
    parser.add_argument("--program", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--data", type=Path, action="append", help="one GPU's timings; repeatable; by default ours")
    parser.add_argument("--measure", type=float, metavar="SECONDS", help="first write --data, on a Hopper GPU")
    parser.add_argument("--write", action="store_true", help=f"put the fitted constants in {HEADER.name}")
    args = parser.parse_args()
    if args.measure:
        if len(args.data or []) != 1:
            parser.error("--measure needs one --data=FILE to write")
        run = subprocess.run([args.program, "measure", str(args.measure)], stdout=subprocess.PIPE, check=False)
        if run.returncode != 0:
            return run.returncode
        args.data[0].write_bytes(run.stdout)
    cards: dict[Path, list[Shape]] = {}
    rows = 0
    for path in dict.fromkeys(args.data or sorted(HEURISTICS.glob("timings/*.jsonl"))):
        cards[path] = read_card(path, rows)
        rows = cards[path][-1].rows.stop

    source = HEADER.read_text()
    current = np.array([float(value) for _, value in CONSTANT.findall(source)])
    command = [args.program, "predict", *cards]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as program:

        def model(constants: Floats) -> Floats:
            print(json.dumps(constants.tolist()), file=program.stdin, flush=True)
            reply = program.stdout.readline() if program.stdout else ""
            return np.array(json.loads(reply)) if reply else sys.exit(2)

        fitted = fit(model, current, [shape for shapes in cards.values() for shape in split(shapes)[0]])
        for name, constants in (("current", current), ("fitted", fitted)):
            predicted = model(constants)
            for path, shapes in cards.items():
                training, held_out = split(shapes)
                print(f"{name}, {path.stem}: on {len(training)} shapes {loss_text(predicted, training)};", end=" ")
                print(f"on {len(held_out)} held out {loss_text(predicted, held_out)}")
    if args.write:
        values = iter(fitted)
        HEADER.write_text(CONSTANT.sub(lambda match: f"{match[1]}{next(values):.3g};", source))
    return 0


if __name__ == "__main__":
    run_tool("fit-cost-model", main)
