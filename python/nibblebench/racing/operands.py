"""Finds the tensors among a call's arguments, and makes the same arguments from other memory."""

import copy
import dataclasses
import functools
import types
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from _nibblebench import InputError

ALIGNMENT = 256  # the harness keeps an address's remainder by this, so kernels take the path that they would
MARGIN = 512
POISON = 0xFF


@dataclass(frozen=True, eq=False)
class Out:
    """Marks an argument that the kernel writes, and does not read."""

    tensor: torch.Tensor


@dataclass(frozen=True, eq=False)
class InOut:
    """Marks an argument that the kernel updates in place."""

    tensor: torch.Tensor


# The dict keys and field names on the way to a tensor. Places in sequences are left out.
Keys = tuple[Hashable, ...]


def leaves(value: Any) -> Iterator[Any]:
    """The tensors and marks in containers, dataclasses, modules, methods and partials."""
    return (leaf for _, leaf in keyed_leaves(value))


def keyed_leaves(value: Any, keys: Keys = (), seen: set[int] | None = None) -> Iterator[tuple[Keys, Any]]:
    if isinstance(value, torch.Tensor | Out | InOut):
        yield keys, value
        return
    seen = set() if seen is None else seen
    if id(value) not in seen:
        seen.add(id(value))
        parts = _parts(value)
        for key, part in parts.items() if isinstance(parts, dict) else enumerate(parts):
            yield from keyed_leaves(part, (*keys, key) if isinstance(parts, dict) else keys, seen)


def _parts(value: Any) -> Sequence[Any] | dict[Any, Any]:
    if isinstance(value, tuple | list | dict):
        return value
    if isinstance(value, torch.nn.Module):
        return dict(vars(value))
    if isinstance(value, types.MethodType):
        return [value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return []


def tensor_of(leaf: Any) -> torch.Tensor:
    tensor = leaf.tensor if isinstance(leaf, Out | InOut) else leaf
    if not isinstance(tensor, torch.Tensor):
        raise InputError(f"nb.{type(leaf).__name__} takes a tensor, not {type(tensor).__name__}")
    return tensor


@dataclass
class Buffer:
    """One operand of the harness: the bytes from a tensor's first element to its last."""

    name: str
    role: str  # input, in_out or output
    like: torch.Tensor  # on the meta device
    memory: torch.Tensor | None = None  # the first values, unless it is an output
    redrawn: bool = False

    @classmethod
    def shaped_as(cls, name: str, role: str, tensor: torch.Tensor) -> "Buffer":
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
            kind = type(tensor).__name__ if tensor.layout == torch.strided else tensor.layout
            raise InputError(f"{name} is a {kind}, whose memory cannot be copied; pass the plain tensors that it holds")
        return cls(name, role, torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta"))

    @property
    def extent(self) -> int:
        return int(self.like.untyped_storage().nbytes())

    def view(self, memory: torch.Tensor) -> torch.Tensor:
        return memory.view(-1).view(self.like.dtype).as_strided(self.like.shape, self.like.stride())

    def fresh(self, device: torch.device, values: torch.Tensor | None = None) -> torch.Tensor:
        """New memory with these bytes, by default the first ones. An output's is poisoned."""
        values = self.memory if values is None else values
        # The margins take a short overrun, which the harness is yet to report.
        block = torch.full((self.extent + ALIGNMENT + 2 * MARGIN,), POISON, dtype=torch.uint8, device=device)
        start = MARGIN + (0 if values is None else (values.data_ptr() - block.data_ptr()) % ALIGNMENT)
        memory = block[start : start + self.extent]
        return memory if values is None else memory.copy_(values.view(-1))


class Arguments:
    """Values whose tensors on one device are buffers. A tensor that occurs twice is one buffer."""

    def __init__(self, values: dict[str, Any], device: torch.device) -> None:
        self.buffers: list[Buffer] = []
        self.owners: list[int] = []  # of each buffer, the first value that holds it
        self._values = list(values.values())
        self._leaves = [list(leaves(value)) for value in self._values]
        self._places: dict[int, int] = {}  # by a tensor's id
        for index, (name, own) in enumerate(zip(values, self._leaves, strict=True)):
            for number, leaf in enumerate(own):
                self._add(name if len(own) == 1 else f"tensor {number} of {name}", leaf, index, device)

    def _add(self, name: str, leaf: Any, owner: int, device: torch.device) -> None:
        tensor = tensor_of(leaf)
        if tensor.device != device or tensor.numel() == 0:
            return
        if id(tensor) not in self._places:
            self._places[id(tensor)] = len(self.buffers)
            buffer = Buffer.shaped_as(name, "input", tensor)
            start = tensor.storage_offset() * tensor.element_size()
            buffer.memory = tensor.new_empty(0, dtype=torch.uint8)
            buffer.memory.set_(tensor.untyped_storage(), start, (buffer.extent,))
            self.buffers.append(buffer)
            self.owners.append(owner)
        buffer = self.buffers[self._places[id(tensor)]]
        if isinstance(leaf, Out):
            buffer.role, buffer.memory = "output", None
        elif isinstance(leaf, InOut):
            buffer.role = "in_out"

    def on(self, memories: Sequence[torch.Tensor]) -> tuple[list[Any], list[torch.Tensor]]:
        """The values with these as their buffers' memory, and those tensors of them that are marked."""
        views = [buffer.view(memory) for buffer, memory in zip(self.buffers, memories, strict=True)]
        memo: dict[int, Any] = {}
        for leaf in (leaf for own in self._leaves for leaf in own):
            tensor = tensor_of(leaf)
            if id(tensor) not in memo:
                view = views[self._places[id(tensor)]] if id(tensor) in self._places else tensor.detach()
                is_parameter = type(tensor) is torch.nn.Parameter
                memo[id(tensor)] = torch.nn.Parameter(view, requires_grad=False) if is_parameter else view
            memo[id(leaf)] = memo[id(tensor)]
        values = [copy.deepcopy(v, memo) if own else v for v, own in zip(self._values, self._leaves, strict=True)]
        return values, [view for buffer, view in zip(self.buffers, views, strict=True) if buffer.role != "input"]
