"""Linear layers. Those that read the same input, such as Q, K and V, can share one product."""

import itertools
from collections.abc import Mapping
from typing import Any

import _nibblebench
import torch

from nibblebench.torch import ops
from nibblebench.torch.native import Allocator, InputError, opened
from nibblebench.torch.packed import Packed
from nibblebench.torch.weights import SCHEME, Weights, joined


class Sharing:
    """Holds a product's results for its other layers, while their parent's forward pass lasts."""

    def __init__(self) -> None:
        self.active = False
        self.waiting: tuple[torch.Tensor, torch.Tensor, list[str]] | None = None

    def begin(self, *_: Any) -> None:
        self.active = True

    def end(self, *_: Any) -> None:
        self.active = False
        self.waiting = None


class Product(Packed):
    """One matrix product, whose rows are those of one or more layers."""

    bias: torch.Tensor | None

    def __init__(self, plain: Mapping[str, Weights], device: torch.device, saveable: bool = True) -> None:
        super().__init__()
        self.register_buffer("bias", None, persistent=False)
        ends = list(itertools.accumulate(each.shape[0] for each in plain.values()))
        self.rows = dict(zip(plain, itertools.pairwise([0, *ends]), strict=True))
        self.sharing = Sharing()
        self.arrived: dict[str, Weights] = {}
        self.take(plain, device, saveable)

    def pack(self, plain: Mapping[str, Weights], device: torch.device) -> None:
        members = [plain[name] for name in self.rows]
        if not all(first.joins(second) for first, second in itertools.pairwise(members)):
            raise InputError(f"{', '.join(self.rows)} differ in scheme, so convert this model with fuse=False")
        given = joined(members, device).given(device)
        allocator = Allocator(device)
        with opened(device) as native:
            self.layout = _nibblebench.pack_linear(native, given, allocator)
        self.packed = allocator.tensor
        self.bias = given[1]["bias"].clone() if "bias" in given[1] else None
        self.call = ops.LinearCall(self.packed, self.bias, self.layout)
        self.recipe = members[0].fields["recipe"]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.dtype != self.dtype:
            x = self.autocast(x)
        if ops.needs_dispatcher(x):
            return ops.linear(x, self.packed, self.bias, self.layout)
        buffers = self._buffers  # an attribute would take a microsecond to find
        if not self.call.reads(buffers["packed"], buffers["bias"]):  # as after offloading or a copy
            self.call = ops.LinearCall(self.packed, self.bias, self.layout)
        return self.call(x)

    def share(self, name: str, x: torch.Tensor) -> torch.Tensor:
        """One layer's outputs. The first layer to get an x computes them for all."""
        waiting = self.sharing.waiting
        if waiting is None or waiting[0] is not x or name not in waiting[2]:
            waiting = (x, self.forward(x), list(self.rows))
        self.sharing.waiting = (
            (x, waiting[1], [each for each in waiting[2] if each != name]) if self.sharing.active else None
        )
        start, end = self.rows[name]
        return waiting[1][..., start:end].contiguous()


class Linear(torch.nn.Module):
    """Stands for torch.nn.Linear, in inference."""

    def __init__(self, product: Product, name: str, in_features: int) -> None:
        super().__init__()
        self.product = product
        self.name = name
        start, end = product.rows[name]
        self.in_features = in_features
        self.out_features = end - start
        self.fused = len(product.rows) > 1

    @classmethod
    def of(cls, weights: Weights, device: torch.device | str | None = None, saveable: bool = True) -> "Linear":
        """By default on the device that the weights are on."""
        product = Product({"": weights}, torch.device(device or weights.parts["codes"].device), saveable)
        return cls(product, "", weights.shape[1])

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        product = self._modules["product"]
        return product.share(self.name, input) if self.fused else product.forward(input)

    @property
    def weights(self) -> Weights:
        return self.product.kept()[self.name]

    @property
    def weight(self) -> torch.Tensor:
        """Empty. Models ask it for their layer's dtype and device."""
        return self.product.packed.new_empty(0, dtype=self.product.dtype)

    @property
    def bias(self) -> torch.Tensor | None:
        start, end = self.product.rows[self.name]
        return None if self.product.bias is None else self.product.bias[start:end]

    def extra_repr(self) -> str:
        fused = f", fused={'+'.join(self.product.rows)}" if self.fused else ""
        return f"in_features={self.in_features}, out_features={self.out_features}, recipe={self.product.recipe}{fused}"

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        destination.update(self.weights.state(prefix))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *lists: Any) -> None:
        _, _, missing, unexpected, errors = lists
        product = self.product
        if self.name == next(iter(product.rows)):
            product.arrived.clear()
        try:
            if prefix + SCHEME in state:
                product.arrived |= product.read_state({self.name: prefix}, state)
            else:
                missing.append(prefix + SCHEME)
            known = product.arrived[self.name].state(prefix) if self.name in product.arrived else {}
            unexpected.extend(key for key in state if key.startswith(prefix) and key not in known)
            # Fused layers may all change their scheme, so they are packed once the last has come.
            if self.name == next(reversed(product.rows)) and product.arrived:
                arrived, product.arrived = product.arrived, {}
                product.take({**product.plain, **arrived}, product.packed.device)
        except InputError as error:
            errors.append(f"{prefix[:-1]}: {error}")


def fuse(
    parent: torch.nn.Module, plain: Mapping[str, Weights], device: torch.device, saveable: bool
) -> dict[str, Linear]:
    """Layers for these children of the parent, which read one input. Neighbours that join share a product."""
    runs: list[dict[str, Weights]] = []
    for name, weights in plain.items():
        if not runs or not list(runs[-1].values())[-1].joins(weights):
            runs.append({})
        runs[-1][name] = weights
    layers: dict[str, Linear] = {}
    for product in [Product(run, device, saveable) for run in runs]:
        if len(product.rows) > 1:
            parent.register_forward_pre_hook(product.sharing.begin)
            parent.register_forward_hook(product.sharing.end, always_call=True)
        layers |= {name: Linear(product, name, plain[name].shape[1]) for name in product.rows}
    return layers
