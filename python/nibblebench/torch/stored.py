"""The quantized layers in a folder, each read when it is asked for."""

import dataclasses
import functools
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from pathlib import Path
from typing import Any

import _nibblebench
import safetensors
import torch

from nibblebench.torch.experts import DOWN, GATE, UP, Matrices
from nibblebench.torch.native import DTYPE_NUMBERS
from nibblebench.torch.weights import PARTS, SCHEME, Weights

OWN_EXPERT = re.compile(rf".*experts\.(\d+)\.({GATE}|{UP}|{DOWN})")

# The stored name of each expert's matrices, by its number and their role.
Numbered = dict[int, dict[str, str]]


@dataclasses.dataclass
class Stored:
    layers: dict[str, Callable[[], Weights]]
    experts: dict[str, Callable[[], Matrices]]  # each by the name of one of its matrices
    others: dict[str, Callable[[], Weights]] = dataclasses.field(default_factory=dict)  # heads, routers and towers
    halved: Container[str] = ()  # the experts whose gates and ups are read as the halves of one matrix

    def matrix(self, name: str) -> Weights:
        return (self.layers.get(name) or self.others[name])()

    def gather(self, owners: dict[str, Numbered]) -> None:
        """Makes experts of these layers."""

        def experts(numbered: Numbered) -> Matrices:
            return [{role: self.layers[name]() for role, name in numbered[each].items()} for each in sorted(numbered)]

        self.experts |= {owner: functools.partial(experts, numbered) for owner, numbered in owners.items()}


def own_experts(names: Iterable[str], renamed: Callable[[str], str]) -> dict[str, Numbered]:
    """The experts among a converted model's layers, whose names `save_pretrained` may have changed."""
    owners: dict[str, Numbered] = defaultdict(lambda: defaultdict(dict))
    for name in names:
        if match := OWN_EXPERT.fullmatch(renamed(name)):
            owners[name.rsplit(".", 2)[0]][int(match[1])][match[2]] = name
    return owners


def read_folder(folder: Path, dtype: torch.dtype) -> Stored:
    """Of any checkpoint that the benchmark runs, or of a converted model's `save_pretrained`."""
    files = _nibblebench.tensor_files(folder)
    own = [name.removesuffix(f".{SCHEME}") for name in files if name.endswith(f".{SCHEME}")]
    return _read_own(own, files, dtype) if own else _read_checkpoint(folder, DTYPE_NUMBERS[dtype])


def _read_checkpoint(folder: Path, dtype: int) -> Stored:
    checkpoint = _nibblebench.Checkpoint(folder)

    def layer(index: int) -> Weights:
        return Weights.adopt(*checkpoint.read_layer(index, dtype))

    def other(tensor: str) -> Weights:
        return Weights.adopt(*checkpoint.read_other(tensor, dtype))

    def experts(index: int) -> Matrices:
        read: list[dict[str, Any]] = checkpoint.read_experts(index, dtype)
        return [{role: Weights.adopt(*matrix) for role, matrix in expert.items()} for expert in read]

    routed = checkpoint.expert_layers()
    return Stored(
        {name: functools.partial(layer, index) for index, name in enumerate(checkpoint.layers())},
        {name: functools.partial(experts, index) for index, name in enumerate(routed)},
        {name: functools.partial(other, tensor) for name, tensor in checkpoint.other_layers().items()},
        {name for index, name in enumerate(routed) if checkpoint.is_halved(index)},
    )


def _read_own(names: list[str], files: dict[str, Path], dtype: torch.dtype) -> Stored:
    open_file = functools.cache(lambda path: safetensors.safe_open(path, "pt"))

    def layer(name: str) -> Weights:
        keys = [key for part in (SCHEME, *PARTS) if (key := f"{name}.{part}") in files]
        return Weights.from_state({key: open_file(files[key]).get_tensor(key) for key in keys}, f"{name}.").as_type(
            dtype
        )

    return Stored({name: functools.partial(layer, name) for name in names}, {})
