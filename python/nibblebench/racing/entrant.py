"""Makes a workload of any function and its arguments."""

import functools
import inspect
import math
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import _nibblebench as native
import torch

from nibblebench.racing import tolerance
from nibblebench.racing.guest import Call, Guest, Operands
from nibblebench.racing.operands import Arguments, Buffer, Keys, Out, keyed_leaves, leaves
from nibblebench.racing.tolerance import Verdict

Function = Callable[..., Any]
Results = list[tuple[Keys, torch.Tensor]]


@dataclass(frozen=True)
class Checks:
    reference: Function | None
    rtol: float | None
    atol: float | None
    redraw: Sequence[int] | None


def holds_floats(buffer: Buffer) -> bool:
    like = tolerance.as_numbers(buffer.like)
    return bool(like.is_floating_point() or like.is_complex())


def other_values(buffer: Buffer, memory: torch.Tensor, seed: int) -> None:
    """Floats shrink by up to half, which keeps signs, zeros, masks and ranges. Anything else is shuffled."""
    values = tolerance.as_numbers(memory.view(-1).view(buffer.like.dtype))
    generator = torch.Generator(values.device).manual_seed(seed)
    if holds_floats(buffer):
        factors = torch.empty_like(values, dtype=torch.float32).uniform_(0.5, 1, generator=generator)
        values.copy_((values.float() if values.element_size() == 1 else values) * factors)
    else:
        values.copy_(values[torch.randperm(len(values), generator=generator, device=values.device)])


def _label(keys: Keys) -> str:
    return "result" + "".join(f"[{key!r}]" for key in keys)


def _in_order(results: Results, order: list[Keys]) -> list[torch.Tensor]:
    """Results under the same keys stay in their own order."""
    if Counter(keys for keys, _ in results) != Counter(order):
        return [result for _, result in results]
    by_keys = {keys: iter([result for own, result in results if own == keys]) for keys in order}
    return [next(by_keys[keys]) for keys in order]


class Entrant:
    """The function never sees the caller's own tensors, so nothing that it or the harness does can change them."""

    def __init__(self, function: Function, args: Sequence[Any], device: torch.device, checks: Checks) -> None:
        self._device, self._checks = device, checks
        self._is_read = [not isinstance(arg, Out) for arg in args]
        named = {f"argument {index}": arg for index, arg in enumerate(args)}
        self._arguments = Arguments(named | {"the function": function}, device)
        self._buffers = self._arguments.buffers
        self._redrawn_firsts: dict[int, torch.Tensor] = {}  # of buffers that the launch then updates in place
        for buffer in self._buffers:
            buffer.memory = None if buffer.memory is None else buffer.fresh(device)
        self._choose_redrawn()

        # This call compiles what needs it, and shows the results' shapes.
        memories = self._fresh()
        keyed = self._results_of(None, memories)
        self._keys, results = [keys for keys, _ in keyed], [result for _, result in keyed]
        if checks.reference and not results:
            raise native.InputError("the function returns no tensor to check; mark those that it writes with nb.Out")
        self._outputs = [
            Buffer.shaped_as(
                _label(keys) if self._keys.count(keys) == 1 else f"result {index}", "output", result.contiguous()
            )
            for index, (keys, result) in enumerate(keyed)
        ]
        # Only these bytes evict others: not the gaps in a tensor, and not an argument again because it is returned.
        given = {memory.untyped_storage().data_ptr() for memory in memories}
        self.bytes = sum(min(buffer.like.nbytes, buffer.extent) for buffer in self._buffers)
        self.bytes += sum(result.nbytes for result in results if result.untyped_storage().data_ptr() not in given)
        self._captured = _captured_tensors(function, device)
        if self._captured:
            warnings.warn(
                f"the function reads {', '.join(self._captured)} from outside, which may stay in the cache; "
                "only arguments are rotated",
                stacklevel=4,
            )

    def guest(self) -> Guest:
        return Guest(self._device, [*self._buffers, *self._outputs], self._bind, self._check, self._redraw)

    @property
    def notes(self) -> list[str]:
        doubts = {
            "no reference": self._checks.reference is None,
            "no input redrawn": not any(buffer.redrawn for buffer in self._buffers),
            f"not rotated: {', '.join(self._captured)}": bool(self._captured),
        }
        return [note for note, holds in doubts.items() if holds]

    def _fresh(self, values: Sequence[torch.Tensor | None] = ()) -> list[torch.Tensor]:
        values = values or [None] * len(self._buffers)
        return [buffer.fresh(self._device, own) for buffer, own in zip(self._buffers, values, strict=True)]

    def _results_of(self, reference: Function | None, memories: list[torch.Tensor]) -> Results:
        """The function's, or the reference's, which is not given the arguments that are only written."""
        (*args, function), marked = self._arguments.on(memories)
        if reference is None:
            return list(keyed_leaves(function(*args))) or list(keyed_leaves(marked))
        returned = reference(*(arg for arg, is_read in zip(args, self._is_read, strict=True) if is_read))
        roles = [buffer.role for buffer in self._buffers if buffer.role != "input"]
        updated = [own for own, role in zip(marked, roles, strict=True) if role == "in_out"]
        return list(keyed_leaves(returned)) or list(keyed_leaves(updated))

    def _choose_redrawn(self) -> None:
        chosen, reference = self._checks.redraw, self._checks.reference
        usual = self._results_of(reference, self._fresh()) if reference and chosen is None else None
        for position in range(len(self._is_read)) if chosen is None else chosen:
            own = [
                index
                for index, buffer in enumerate(self._buffers)
                if self._arguments.owners[index] == position and buffer.role != "output"
                if chosen is not None or holds_floats(buffer)
            ]
            if chosen is not None and not own:
                raise native.InputError(f"redraw names argument {position}, which holds no tensor that is read")
            if own and (usual is None or self._moves_reference(own, usual)):
                for index in own:
                    self._buffers[index].redrawn = True

    def _moves_reference(self, indices: list[int], usual: Results) -> bool:
        """A reference may ignore an argument, such as scales, and hold the weights that they stand for."""
        memories = self._fresh()
        for index in indices:
            other_values(self._buffers[index], memories[index], index)
        results = self._results_of(self._checks.reference, memories)
        pairs = zip(results, usual, strict=False)
        return any(tolerance.judge("", a, b, (), 0, 0, nans_match=True)[0] > 0 for (_, a), (_, b) in pairs)

    def _output_views(self, operands: Operands) -> list[torch.Tensor]:
        return [
            torch.empty_like(buffer.like, device=self._device) if memory is None else buffer.view(memory)
            for buffer, memory in zip(self._outputs, operands[len(self._buffers) :], strict=True)
        ]

    def _bind(self, operands: Operands) -> Call:
        (*args, function), marked = self._arguments.on(operands[: len(self._buffers)])
        return Call(functools.partial(function, *args), self._output_views(operands), marked)

    def _redraw(self, index: int, memory: torch.Tensor) -> None:
        other_values(self._buffers[index], memory, index)
        if self._buffers[index].role == "in_out":
            self._redrawn_firsts[index] = self._buffers[index].fresh(self._device, memory)

    def _check(self, operands: Operands) -> Verdict:
        checks = self._checks
        firsts = [
            operands[index] if buffer.role == "input" else self._redrawn_firsts.pop(index, None)
            for index, buffer in enumerate(self._buffers)
        ]
        results = self._results_of(checks.reference, self._fresh(firsts))
        theirs = [keys for keys, _ in results]
        if all(self._keys) and all(theirs) and set(self._keys) != set(theirs):
            keys = next(each for each in (*self._keys, *theirs) if (each in theirs) != (each in self._keys))
            return math.inf, f"only the {'reference' if keys in theirs else 'function'} gives {_label(keys)}"
        wanted = _in_order(results, self._keys)
        if len(wanted) != len(self._outputs):
            return math.inf, f"the function gives {len(self._outputs)} tensors, but the reference {len(wanted)}"
        types = [buffer.like.dtype for buffer in self._buffers]
        verdicts = (
            tolerance.judge(own.name, got, y, types, checks.rtol, checks.atol, nans_match=checks.reference is not None)
            for own, got, y in zip(self._outputs, self._output_views(operands), wanted, strict=True)
        )
        return max(verdicts, default=tolerance.PASSED)


def _captured_tensors(function: Function, device: torch.device) -> list[str]:
    """The names of the tensors and modules that a plain function takes from its closure or its globals."""
    if not inspect.isfunction(function):
        return []
    try:
        outer = inspect.getclosurevars(inspect.unwrap(function))
    except (TypeError, ValueError):  # it wraps a built-in, or a variable has no value yet
        return []
    return [
        name
        for name, value in {**outer.globals, **outer.nonlocals}.items()
        if isinstance(value, torch.Tensor | torch.nn.Module) and any(leaf.device == device for leaf in leaves(value))
    ]
