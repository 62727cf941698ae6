"""The operators `torch.ops.nibblebench.*`. They run on the current stream, in memory from PyTorch's allocator."""

import functools
import json
from typing import Any

import _nibblebench
import torch

from nibblebench.torch.native import (
    DTYPE_NUMBERS,
    LAYER_DTYPES,
    NOTHING,
    InputError,
    as_matrix,
    info_at,
    place_of,
    stream_at,
    view_of,
)

SCALE_GROUP = 128


@functools.cache
def _output_of(layout: str) -> tuple[int, torch.dtype]:
    fields = json.loads(layout)
    return fields["n"], LAYER_DTYPES[fields["scheme"]["dtype"]]


@functools.cache
def _linear_kernel(layout: str, place: tuple[int, int]) -> Any:
    return _nibblebench.LinearKernel(info_at(place), layout)


@functools.lru_cache(maxsize=4096)
def _linear_launch(layout: str, place: tuple[int, int], m: int) -> tuple[Any, int]:
    """With the bytes of its workspace."""
    kernel = _linear_kernel(layout, place)
    return kernel.launch, kernel.workspace_bytes(m)


@functools.cache
def _experts_kernel(layout: str, place: tuple[int, int]) -> Any:
    return _nibblebench.ExpertsKernel(info_at(place), layout)


def _new_output(
    x: torch.Tensor, packed: torch.Tensor, bias: torch.Tensor | None, layout: str, x_scales: torch.Tensor | None = None
) -> torch.Tensor:
    n, dtype = _output_of(layout)
    return x.new_empty((*x.shape[:-1], n), dtype=dtype)


def _memory_of(tensor: torch.Tensor | None) -> tuple[int, int, int, torch.dtype] | None:
    return None if tensor is None else (tensor.get_device(), tensor.data_ptr(), tensor.numel(), tensor.dtype)


class LinearCall:
    """x·wᵀ + bias, with all that does not depend on x worked out: an eager call is mostly Python's time.

    It does not keep the tensors alive, so one that is stored must be asked whether it still `reads` them.
    """

    def __init__(self, packed: torch.Tensor, bias: torch.Tensor | None, layout: str) -> None:
        self.layout = layout
        self.memory = _memory_of(packed), _memory_of(bias)
        self.device = packed.device
        self.gpu = place_of(self.device) if packed.is_cuda else None  # a CPU's threads may change
        _linear_kernel(layout, place_of(self.device))  # which checks the layout
        self.n, self.dtype = _output_of(layout)
        self.packed = view_of("packed", packed, self.device)
        self.bias = view_of("bias", bias, self.device)

    def reads(self, packed: torch.Tensor, bias: torch.Tensor | None) -> bool:
        return self.memory == (_memory_of(packed), _memory_of(bias))

    def __call__(self, x: torch.Tensor, x_scales: torch.Tensor | None = None) -> torch.Tensor:
        device, n = self.device, self.n
        place = self.gpu or place_of(device)
        rows = x if x.is_contiguous() else as_matrix(x)
        inputs = view_of("x", rows, device)
        m = inputs[2]
        y = x.new_empty(*tuple(x.shape)[:-1], n, dtype=self.dtype)
        launch, size = _linear_launch(self.layout, place, m)
        workspace = x.new_empty(size, dtype=torch.uint8)
        scales = None if x_scales is None else x_scales.contiguous()
        launch(
            inputs,
            self.packed,
            self.bias,
            NOTHING if scales is None else view_of("x_scales", scales, device),
            (y.data_ptr(), DTYPE_NUMBERS[self.dtype], m, n, n),
            (workspace.data_ptr(), DTYPE_NUMBERS[torch.uint8], 1, size, size),
            stream_at(place),
        )
        return y


def run_linear(
    x: torch.Tensor, packed: torch.Tensor, bias: torch.Tensor | None, layout: str, x_scales: torch.Tensor | None = None
) -> torch.Tensor:
    """x·wᵀ + bias. With `x_scales`, x is already quantized."""
    return LinearCall(packed, bias, layout)(x, x_scales)


def run_moe(
    x: torch.Tensor,
    topk_ids: torch.Tensor,
    topk_weights: torch.Tensor,
    packed: torch.Tensor,
    layout: str,
    first_expert: int = 0,
) -> torch.Tensor:
    """A routed layer. The ids are int32, and their weights float32."""
    device = packed.device
    place = place_of(device)
    kernel = _experts_kernel(layout, place)
    rows, ids, weights = as_matrix(x), as_matrix(topk_ids), as_matrix(topk_weights)
    y = x.new_empty(x.shape)
    workspace = packed.new_empty(kernel.workspace_bytes(len(rows), ids.shape[1]))
    named = {"x": rows, "topk_ids": ids, "topk_weights": weights, "y": y, "packed": packed, "the workspace": workspace}
    kernel.launch(*(view_of(name, tensor, device) for name, tensor in named.items()), first_expert, stream_at(place))
    return y


def _new_codes_and_scales(
    x: torch.Tensor,
    weight: torch.Tensor,
    dtype: torch.dtype,
    residual: torch.Tensor | None = None,
    eps: float = 1e-6,
    scale_ub: float | None = None,
    in_groups: bool = False,
) -> tuple[torch.Tensor, torch.Tensor]:
    groups = (x.shape[-1] + SCALE_GROUP - 1) // SCALE_GROUP if in_groups else 1
    return x.new_empty(x.shape, dtype=dtype), x.new_empty((*x.shape[:-1], groups), dtype=torch.float32)


def run_rmsnorm_quant(
    x: torch.Tensor,
    weight: torch.Tensor,
    dtype: torch.dtype,
    residual: torch.Tensor | None,  # PyTorch 2.11 fails on a mutated argument that is left at a default.
    eps: float = 1e-6,
    scale_ub: float | None = None,
    in_groups: bool = False,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The codes, in int8 or float8_e4m3fn, and their scales. `residual` is added to x, and receives the sum."""
    place = place_of(x.device)
    rows, gain = as_matrix(x), as_matrix(weight)
    if residual is not None and residual.shape != x.shape:
        raise InputError(f"residual is {list(residual.shape)}, but must be {list(x.shape)}")
    codes, scales = _new_codes_and_scales(x, weight, dtype, in_groups=in_groups)
    named = {"x": rows, "residual": residual, "weight": gain, "dtype": codes, "scales": scales}
    views = (view_of(name, tensor, x.device) for name, tensor in named.items())
    _nibblebench.rmsnorm_quant(info_at(place), *views, eps, scale_ub, in_groups, stream_at(place))
    return codes, scales


def _new_values(packed: torch.Tensor, bits: int) -> torch.Tensor:
    if bits not in (2, 4) or packed.dim() == 0:
        raise InputError(f"unpack takes fields of 2 or 4 bits in rows, not {bits} bits in {list(packed.shape)}")
    return packed.new_empty((packed.shape[0] * (8 // bits), *packed.shape[1:]))


def run_unpack(packed: torch.Tensor, bits: int) -> torch.Tensor:
    """Each field as a byte, in optimum-quanto's order along the first axis."""
    place = place_of(packed.device)
    values = _new_values(packed, bits)
    rows = as_matrix(packed.reshape(len(packed), packed.shape[1:].numel()))
    source = view_of("packed", rows, packed.device)
    target = view_of("values", values.view(len(values), rows.shape[1]), packed.device)
    _nibblebench.unpack(info_at(place), source, bits, target, stream_at(place))
    return values


linear = torch.library.custom_op("nibblebench::linear", run_linear, mutates_args=())
linear.register_fake(_new_output)

moe = torch.library.custom_op("nibblebench::moe", run_moe, mutates_args=())
moe.register_fake(lambda x, *_: x.new_empty(x.shape))

rmsnorm_quant = torch.library.custom_op("nibblebench::rmsnorm_quant", run_rmsnorm_quant, mutates_args=("residual",))
rmsnorm_quant.register_fake(_new_codes_and_scales)

unpack = torch.library.custom_op("nibblebench::unpack", run_unpack, mutates_args=())
unpack.register_fake(_new_values)


# torch.compile traces a backward pass that may never run. In an operator, the error waits until it does.
@torch.library.custom_op("nibblebench::no_gradient", mutates_args=())
def _no_gradient(grad: torch.Tensor, shape: list[int], dtype: torch.dtype) -> torch.Tensor:
    raise RuntimeError("nibblebench's kernels are for inference, and have no backward pass")


_no_gradient.register_fake(lambda grad, shape, dtype: grad.new_empty(shape, dtype=dtype))


def _remember_inputs(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.inputs = [(each.shape, each.dtype) if isinstance(each, torch.Tensor) else None for each in inputs]


def _refuse_backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    wanted = zip(ctx.needs_input_grad, ctx.inputs, strict=False)
    return tuple(_no_gradient(grad, *like) if needed else None for needed, like in wanted)


for _operator in (linear, moe):
    _operator.register_autograd(_refuse_backward, setup_context=_remember_inputs)


def needs_dispatcher(x: torch.Tensor) -> bool:
    """Whether anything traces or differentiates this call. If not, it can skip an operator's microseconds."""
    return bool(
        torch.compiler.is_compiling()
        or type(x) is not torch.Tensor
        or (x.requires_grad and torch.is_grad_enabled())
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
    )
