"""The modules of a model that we can stand in for, and their weights."""

import copy
import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping

import _nibblebench
import torch

from nibblebench.gating import Gating
from nibblebench.torch.experts import DOWN, GATE, UP, ExpertLoop, Experts, Matrices, route_sorted_rows
from nibblebench.torch.native import InputError

Dense = tuple[torch.Tensor, torch.Tensor | None]

# Their forward passes are torch.nn.Linear's in other words.
PLAIN_SUBCLASSES = ("FalconLinear",)

# The parent reads their weights, and does not call them.
NEVER_CALLED = ("dt_proj",)

STACKS = ("gate_up_proj", "up_proj", "down_proj")


def is_linear(module: torch.nn.Module) -> bool:
    kind = type(module)
    if kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers."):
        return True
    plain = kind.forward is torch.nn.Linear.forward or kind.__name__ in PLAIN_SUBCLASSES
    return isinstance(module, torch.nn.Linear) and plain


def dense_of(module: torch.nn.Module) -> Dense:
    """[N, K], and the bias. GPT-2's Conv1D keeps its weights as [K, N]."""
    return module.weight if isinstance(module, torch.nn.Linear) else module.weight.T, module.bias


def holds_experts(module: torch.nn.Module) -> bool:
    stacks = (getattr(module, name, None) for name in (*STACKS, "weight"))
    named = "expert" in type(module).__name__.lower()
    return named and any(isinstance(stack, torch.Tensor) and stack.dim() == 3 for stack in stacks)


def is_called(modules: Mapping[str, torch.nn.Module], name: str) -> bool:
    """Whether a module is a linear layer that its parent calls, and whose weight it does not read."""
    owner, _, last = name.rpartition(".")
    readers = (torch.nn.MultiheadAttention, torch.nn.TransformerEncoderLayer)
    return is_linear(modules[name]) and last not in NEVER_CALLED and not isinstance(modules[owner], readers)


def text_layers(model: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module]]:
    """The linear layers and experts, but no head, router or other tower. A shared module comes under each name."""
    modules = dict(model.named_modules(remove_duplicate=False))
    embeddings = {id(module.weight) for module in modules.values() if isinstance(module, torch.nn.Embedding)}
    head = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None
    for name, module in modules.items():
        owner, _, last = name.rpartition(".")
        # Where an MLP's layers are named gate, up and down, its gate is no router.
        judged = owner if last == "gate" and hasattr(modules[owner], "up") else name
        if not name or not _nibblebench.is_text_layer(judged):
            continue
        if is_linear(module):
            if is_called(modules, name) and module is not head and id(module.weight) not in embeddings:
                yield name, module
        elif holds_experts(module):
            yield name, module


@dataclasses.dataclass(frozen=True)
class Stacked:
    """Experts in the common form of transformers 5, or in Llama 4's."""

    module: torch.nn.Module

    def __post_init__(self) -> None:
        is_common = hasattr(self.module, "is_transposed") and not getattr(self.module, "has_post_expert_norm", False)
        if not is_common and not self.is_llama4:
            raise InputError(f"experts of the class {type(self.module).__name__} cannot be converted")

    @property
    def is_llama4(self) -> bool:
        return type(self.module).__name__ == "Llama4TextExperts" and not hasattr(self.module, "is_transposed")

    @property
    def gated(self) -> bool:
        return bool(getattr(self.module, "has_gate", True))

    @property
    def interleaved(self) -> bool:
        return not getattr(self.module, "is_concatenated", True)

    def _stack(self, name: str, expert: int) -> Dense:
        weight = getattr(self.module, name)[expert]
        if self.is_llama4:
            return weight.T, None
        bias = getattr(self.module, f"{name}_bias")[expert] if self.module.has_bias else None
        return weight.T if self.module.is_transposed else weight, bias

    def __iter__(self) -> Iterator[dict[str, Dense]]:
        for expert in range(len(self.module.down_proj)):
            weight, bias = self._stack("gate_up_proj" if self.gated else "up_proj", expert)
            half = len(weight) // 2
            rows = (slice(0, None, 2), slice(1, None, 2)) if self.interleaved else (slice(half), slice(half, None))
            roles = dict(zip((GATE, UP), rows, strict=True)) if self.gated else {UP: slice(None)}
            first = {role: (weight[part], None if bias is None else bias[part]) for role, part in roles.items()}
            yield first | {DOWN: self._stack("down_proj", expert)}

    def __call__(self, gate: torch.Tensor | None, up: torch.Tensor) -> torch.Tensor:
        """h, by the module's own code."""
        if gate is None:
            return self.module.act_fn(up)
        if self.is_llama4:
            return self.module.act_fn(gate) * up
        both = torch.stack((gate, up), -1).flatten(-2) if self.interleaved else torch.cat((gate, up), -1)
        return self.module._apply_gate(both)

    def without_weights(self) -> "Stacked":
        module = copy.copy(self.module)
        module._parameters = {name: value for name, value in module._parameters.items() if not name.startswith(STACKS)}
        return Stacked(module)

    def gating(self) -> Gating | None:
        """The kernel's gating that gives the same values as the module's code, if one does."""
        if any(self.without_weights().module.state_dict()):
            return None
        sizes = torch.logspace(-1, 3, 25, dtype=torch.float64, device="cpu")
        gate, up = torch.meshgrid(*[torch.cat((-sizes, sizes))] * 2, indexing="ij")
        inputs = (gate if self.gated else None, up)
        numbers = [value for value in vars(self.module).values() if type(value) in (int, float) and value > 0]
        names = ("swiglu", "gelu", "gelu_tanh", "gpt_oss") if self.gated else ("relu2",)
        wanted = self(*inputs)
        candidates = itertools.starmap(Gating, itertools.product(names, [math.inf, *numbers], [1.702, *numbers]))
        return next((each for each in candidates if torch.allclose(each(*inputs), wanted, rtol=1e-6, atol=1e-6)), None)

    def replacement(self, experts: Matrices, device: torch.device, saveable: bool) -> torch.nn.Module:
        gating = self.gating()
        if gating is not None and Experts.runs(experts, device):
            layer: torch.nn.Module = Experts(experts, gating, device, saveable)
        else:
            layer = ExpertLoop(experts, gating.__call__ if gating else self.without_weights(), device, saveable)
        if self.is_llama4:
            layer.register_forward_pre_hook(route_sorted_rows)
        return layer
