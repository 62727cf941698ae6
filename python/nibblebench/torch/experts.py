"""Routed experts. They are called as transformers calls its own: with x, each token's experts, and their weights."""

from collections.abc import Callable, Mapping
from typing import Any

import _nibblebench
import torch

from nibblebench.gating import Gating
from nibblebench.torch import ops
from nibblebench.torch.linear import fuse
from nibblebench.torch.native import Allocator, InputError, info_at, opened, place_of
from nibblebench.torch.packed import Packed
from nibblebench.torch.weights import SCHEME, Weights

GATE, UP, DOWN = "gate_proj", "up_proj", "down_proj"

# Each expert's matrices, by those names.
Matrices = list[dict[str, Weights]]

# h, of the gate and the up value. Without a gate, the first is None.
Rule = Callable[[torch.Tensor | None, torch.Tensor], torch.Tensor]


def route_sorted_rows(experts: torch.nn.Module, arguments: tuple[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    """A hook for Llama 4, which gives each expert every token in turn, times a weight that is mostly zero."""
    (x,) = arguments
    owners = torch.arange(experts.num_experts, device=x.device).repeat_interleave(len(x) // experts.num_experts)
    # Without a bias, a row of zeros gives zeros, so its expert need not be read.
    ids = owners.where(x.any(-1), -1).unsqueeze(-1)
    return x, ids, torch.ones_like(ids, dtype=torch.float32)


class Experts(Packed):
    """The whole routed layer, in the grouped kernels."""

    def __init__(self, experts: Matrices, gating: Gating, device: torch.device | str, saveable: bool = True) -> None:
        super().__init__()
        self.gating = gating
        self.num_experts = len(experts)
        plain = {f"{number}.{role}": each for number, matrices in enumerate(experts) for role, each in matrices.items()}
        self.take(plain, torch.device(device), saveable)

    @staticmethod
    def runs(experts: Matrices, device: torch.device) -> bool:
        every = [weights for matrices in experts for weights in matrices.values()]
        if any("group_index" in weights.parts for weights in every):
            return False
        formats = {(str(fields["weights"]), str(fields["activations"])) for fields in (each.fields for each in every)}
        return len(formats) == 1 and not _nibblebench.experts_refusal(info_at(place_of(device)), every[0].scheme)

    def pack(self, plain: Mapping[str, Weights], device: torch.device) -> None:
        roles = (UP, DOWN) if self.gating.name == "relu2" else (GATE, UP, DOWN)
        given = [[plain[f"{number}.{role}"].given(device) for role in roles] for number in range(self.num_experts)]
        allocator = Allocator(device)
        with opened(device) as native:
            self.layout = _nibblebench.pack_experts(native, given, tuple(self.gating), allocator)
        self.packed = allocator.tensor
        self.recipe = plain[f"0.{UP}"].fields["recipe"]

    def forward(self, x: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor) -> torch.Tensor:
        if top_k_index.is_floating_point():
            raise InputError(f"the experts' ids must be integers, not {top_k_index.dtype}")
        run = ops.moe if ops.needs_dispatcher(x) or ops.needs_dispatcher(top_k_weights) else ops.run_moe
        return run(self.autocast(x), top_k_index.int(), top_k_weights.float(), self.packed, self.layout)

    def extra_repr(self) -> str:
        return f"experts={self.num_experts}, gating={self.gating.name}, recipe={self.recipe}"

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, weights in self.kept().items():
            destination.update(weights.state(f"{prefix}{name}."))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *lists: Any) -> None:
        _, _, missing, unexpected, errors = lists
        try:
            prefixes = {name: f"{prefix}{name}." for name in self.kept()}
            missing.extend(each + SCHEME for each in prefixes.values() if each + SCHEME not in state)
            found = self.read_state({name: each for name, each in prefixes.items() if each + SCHEME in state}, state)
            known = {key for name, weights in found.items() for key in weights.state(prefixes[name])}
            unexpected.extend(key for key in state if key.startswith(prefix) and key not in known)
            if found:
                self.take({**self.plain, **found}, self.packed.device)
        except InputError as error:
            errors.append(f"{prefix[:-1]}: {error}")


class Expert(torch.nn.Module):
    def __init__(self, matrices: Mapping[str, Weights], device: torch.device, saveable: bool) -> None:
        super().__init__()
        first = {role: matrices[role] for role in (GATE, UP) if role in matrices}
        for name, layer in (
            fuse(self, first, device, saveable) | fuse(self, {DOWN: matrices[DOWN]}, device, saveable)
        ).items():
            self.add_module(name, layer)

    def forward(self, x: torch.Tensor, rule: Rule) -> torch.Tensor:
        return self.down_proj(rule(self.gate_proj(x) if GATE in self._modules else None, self.up_proj(x)))


class ExpertLoop(torch.nn.ModuleList):
    """For a scheme or a gating that the grouped kernels do not have: each active expert in turn, on the linear kernels.

    The host reads the routing, so this cannot be captured in a graph.
    """

    def __init__(self, experts: Matrices, rule: Rule, device: torch.device, saveable: bool = True) -> None:
        super().__init__(Expert(matrices, device, saveable) for matrices in experts)
        self.rule = rule
        self.num_experts = len(experts)

    def forward(self, x: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor) -> torch.Tensor:
        outputs = x.new_zeros((*top_k_index.shape, x.shape[-1]))
        for expert in top_k_index.unique().tolist():
            if 0 <= expert < self.num_experts:
                tokens, slots = torch.where(top_k_index == expert)
                outputs[tokens, slots] = self[expert](x[tokens], self.rule).to(x.dtype)
        return (outputs * top_k_weights.float().unsqueeze(-1)).sum(1).to(x.dtype)
