"""Quantized weights in their plain form: what a model's state holds, and what each device packs from."""

import dataclasses
import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import _nibblebench
import torch

from nibblebench.torch.native import LAYER_DTYPES, InputError, adopt, dtype_name, opened

# In a state, the scheme is UTF-8 in a tensor of this name, so that safetensors can hold it.
SCHEME = "nibblebench_scheme"
PARTS = ("codes", "scales", "zeros", "shifts", "row_scales", "kept", "group_index", "bias")
PER_ROW, PER_TENSOR = -1, -2


@dataclasses.dataclass(frozen=True, eq=False)
class Weights:
    """One matrix and its bias. docs/python.md describes the form."""

    scheme: str
    parts: dict[str, torch.Tensor]

    @classmethod
    def quantize(
        cls,
        weight: torch.Tensor,
        recipe: str,
        bias: torch.Tensor | None = None,
        *,
        sparsity: str = "none",
        density: float = 0.5,
    ) -> "Weights":
        """Of a weight [N, K], on its device."""
        values = weight.detach().contiguous()
        dtype_name(values.dtype)
        if values.dim() != 2 or values.numel() == 0:
            raise InputError(f"a weight must be a matrix that is not empty, but this is {list(values.shape)}")
        if not torch.stack(values.aminmax()).isfinite().all():
            raise InputError("the weight has a NaN or an infinity")
        with opened(values.device) as device:
            weights = cls.adopt(*_nibblebench.quantize(device, values, _nibblebench.Recipe(recipe, sparsity), density))
        if bias is not None:
            weights.parts["bias"] = bias.detach().to(values, copy=True)
        return weights

    @classmethod
    def adopt(cls, scheme: str, arrays: Mapping[str, Any]) -> "Weights":
        """From the compiled module."""
        parts = {name: adopt(array) for name, array in arrays.items() if array is not None}
        fields = json.loads(scheme)
        if 0 < fields["weights"]["bits"] <= 4 and parts["codes"].shape[1] == fields["k"]:
            codes = torch.nn.functional.pad(parts["codes"], (0, fields["k"] % 2))
            parts["codes"] = codes[:, ::2] | codes[:, 1::2] << 4
        if "bias" in parts:
            parts["bias"] = parts["bias"][0]
        return cls(scheme, parts)

    @classmethod
    def from_state(cls, state: Mapping[str, torch.Tensor], prefix: str) -> "Weights":
        for name in (SCHEME, "codes"):
            if prefix + name not in state:
                raise InputError(f"the state has no {prefix}{name}")
        scheme = _nibblebench.read_scheme(bytes(state[prefix + SCHEME].to(torch.uint8).flatten().tolist()))
        weights = cls(scheme, {name: state[prefix + name].detach() for name in PARTS if prefix + name in state})
        if weights.parts["codes"].dim() != 2:
            raise InputError(f"{prefix}codes must be a matrix")
        return weights

    def state(self, prefix: str) -> dict[str, torch.Tensor]:
        scheme = torch.tensor(list(self.scheme.encode()), dtype=torch.uint8, device="cpu")
        return {prefix + name: tensor for name, tensor in {SCHEME: scheme, **self.parts}.items()}

    @property
    def fields(self) -> dict[str, Any]:
        return dict(json.loads(self.scheme))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.parts["codes"]), self.fields["k"]

    @property
    def dtype(self) -> torch.dtype:
        return LAYER_DTYPES[self.fields["dtype"]]

    def given(self, device: torch.device) -> tuple[str, dict[str, torch.Tensor]]:
        """As the compiled module takes it."""
        return self.scheme, {name: part.to(device).contiguous() for name, part in self.parts.items()}

    def dequantize(self) -> torch.Tensor:
        """The values that the codes stand for, in float32 on the CPU."""
        cpu = torch.device("cpu")
        with opened(cpu) as device:
            return adopt(_nibblebench.dequantize(device, self.given(cpu)))

    def as_type(self, dtype: torch.dtype) -> "Weights":
        """For a layer of another type. The codes stay, and whatever has the layer's type is rounded."""
        if dtype == self.dtype:
            return self
        fields = self.fields | {"dtype": dtype_name(dtype)}
        always_f32 = {"scales"} if fields["weights"]["scale_type"] == "f32" else set()
        if fields["weights"]["rule"] != "qqq":
            always_f32.add("row_scales")
        parts = dict(self.parts)
        for name in parts.keys() - always_f32:
            if parts[name].dtype == self.dtype:
                parts[name] = parts[name].to(dtype)
                if not parts[name].isfinite().all():
                    raise InputError(f"the layer's {name} do not fit in {dtype}")
        return Weights(json.dumps(fields), parts)

    def joins(self, later: "Weights") -> bool:
        """Whether the other's rows can follow these in one product, with no change to either's numbers."""
        fields = self.fields
        if fields != later.fields or fields["sparsity"] == "block" or self.shape[0] % fields["weights"]["block_rows"]:
            return False
        order, other_order = self.parts.get("group_index"), later.parts.get("group_index")
        if order is None or other_order is None:
            return order is other_order
        return bool(torch.equal(order.cpu(), other_order.cpu()))


def joined(members: Sequence[Weights], device: torch.device) -> Weights:
    """The rows of matrices that join, on the device."""
    first = members[0]
    if len(members) == 1:
        return first
    fields = first.fields
    if fields["weights"]["group"] == PER_TENSOR:
        fields["weights"]["group"] = PER_ROW  # each member keeps its own scale, which its rows repeat
    by_row = first.parts.keys() - {"group_index", "bias"}
    parts = first.parts | {name: torch.cat([each.parts[name].to(device) for each in members]) for name in by_row}
    if any("bias" in each.parts for each in members):
        biases = (each.parts.get("bias", torch.zeros(each.shape[0], dtype=each.dtype)) for each in members)
        parts["bias"] = torch.cat([bias.to(device) for bias in biases])
    return Weights(json.dumps(fields), parts)


class SetAside(Mapping[str, Weights]):
    """Weights by name, which no launch reads.

    Unlike a dict's, they stay in their file when a model is copied, and a race does not count them as cold operands.
    """

    def __init__(self, named: Mapping[str, Weights]) -> None:
        self._named = named

    def __getitem__(self, name: str) -> Weights:
        return self._named[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._named)

    def __len__(self) -> int:
        return len(self._named)

    def __deepcopy__(self, memo: dict[int, Any]) -> "SetAside":
        return self


def set_aside(named: Mapping[str, Weights]) -> SetAside:
    """The same weights in a temporary file that is mapped and has no name, so that they hold no memory.

    A packing cannot be undone, and only saving or moving the model needs the plain form again.
    """
    with tempfile.NamedTemporaryFile(prefix="nibblebench-") as file:
        # A copy, or a view would bring all of its storage.
        own = {
            name: {key: part.to("cpu", copy=True) for key, part in each.parts.items()} for name, each in named.items()
        }
        try:
            torch.save(own, file.name)
        except RuntimeError as error:
            raise OSError(
                f"cannot keep quantized weights in {tempfile.gettempdir()}; set TMPDIR to a larger disk"
            ) from error
        mapped = torch.load(file.name, mmap=True, weights_only=True)
    return SetAside({name: Weights(each.scheme, mapped[name]) for name, each in named.items()})
