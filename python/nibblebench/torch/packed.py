"""What the modules that hold packed weights share: moving them, and their state."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from nibblebench.torch.native import InputError
from nibblebench.torch.weights import Weights, set_aside


class Packed(torch.nn.Module):
    """Plain weights by name, and their packing for one device and type."""

    packed: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.plain: Mapping[str, Weights] = {}
        self.layout = ""
        self.register_buffer("packed", None, persistent=False)

    def pack(self, plain: Mapping[str, Weights], device: torch.device) -> None:
        """Sets `packed` and `layout`, or raises with nothing changed."""
        raise NotImplementedError

    def take(self, plain: Mapping[str, Weights], device: torch.device, saveable: bool = True) -> None:
        # Tensors that are made in inference mode could not be used outside it.
        with torch.inference_mode(False), torch.no_grad():
            kept: Mapping[str, Weights] = set_aside(plain) if saveable else {}
            self.pack(plain, torch.empty(0, device=device).device)
        self.plain = kept
        self.dtype = next(iter(plain.values())).dtype

    def kept(self) -> Mapping[str, Weights]:
        if not self.plain:
            raise InputError("the layer was converted with saveable=False, so it cannot be saved, loaded or moved")
        return self.plain

    def autocast(self, x: torch.Tensor) -> torch.Tensor:
        """Under torch.autocast a layer's input may have any float type, but the packing is for one."""
        return x.to(self.dtype) if x.is_floating_point() and torch.is_autocast_enabled(x.device.type) else x

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> "Packed":
        """Serves `to`, `cuda`, `half` and their like."""
        wanted = fn(self.packed.new_empty(0, dtype=self.dtype))
        if (wanted.device, wanted.dtype) != (self.packed.device, self.dtype):
            self.take({name: each.as_type(wanted.dtype) for name, each in self.kept().items()}, wanted.device)
        return self

    def read_state(self, prefixes: Mapping[str, str], state: Mapping[str, Any]) -> dict[str, Weights]:
        """The matrices of these names, each from its prefix, in the layer's type. Raises InputError."""
        found = {}
        for name, prefix in prefixes.items():
            weights = Weights.from_state(state, prefix)
            if weights.shape != self.kept()[name].shape:
                raise InputError(f"size mismatch for {prefix}codes: {weights.shape} for {self.plain[name].shape}")
            found[name] = weights.as_type(self.dtype)
        return found
