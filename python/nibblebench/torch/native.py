"""Between PyTorch's tensors and devices, and those of the compiled module."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import _nibblebench
import torch

InputError: type[ValueError] = _nibblebench.InputError

# An address, a type, rows, columns and a stride.
View = tuple[int, int, int, int, int]
NOTHING: View = (0, 0, 0, 0, 0)

LAYER_DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}

# As the C++ library numbers them.
_OTHER_DTYPES = (torch.float8_e4m3fn, torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64, torch.float64)
DTYPE_NUMBERS = {dtype: number for number, dtype in enumerate((*LAYER_DTYPES.values(), *_OTHER_DTYPES))}


def dtype_name(dtype: torch.dtype) -> str:
    for name, each in LAYER_DTYPES.items():
        if each == dtype:
            return name
    raise InputError(f"layers run in float16, bfloat16 or float32, not in {dtype}")


def as_matrix(tensor: torch.Tensor) -> torch.Tensor:
    """With all axes but the last as one. It is a copy only if the kernels cannot take its strides."""
    if tensor.dim() == 0:
        raise InputError("a tensor needs at least one axis")
    matrix = tensor if tensor.dim() == 2 else tensor.reshape(tensor.shape[:-1].numel(), tensor.shape[-1])
    row_stride, column_stride = matrix.stride()
    return matrix if column_stride == 1 and row_stride >= matrix.shape[1] else matrix.contiguous()


def view_of(name: str, tensor: torch.Tensor | None, device: torch.device) -> View:
    """Of a matrix whose rows are contiguous, or of a contiguous tensor with all axes but the last as one."""
    if tensor is None:
        return NOTHING
    if tensor.device != device:
        raise InputError(f"{name} is on {tensor.device}, but must be on {device}")
    number = DTYPE_NUMBERS.get(tensor.dtype)
    if number is None:
        raise InputError(f"{name} cannot be {tensor.dtype}")
    shape = tuple(tensor.shape)  # slicing a torch.Size is slow
    if shape and tensor.is_contiguous():
        return tensor.data_ptr(), number, math.prod(shape[:-1]), shape[-1], shape[-1]
    if len(shape) != 2 or tensor.stride(1) != 1:
        raise InputError(f"{name} must have at least one axis, and contiguous rows")
    return tensor.data_ptr(), number, shape[0], shape[1], tensor.stride(0)


def place_of(device: torch.device) -> tuple[int, int]:
    """A GPU's number and 0, or -1 and the CPU's threads: all that the choice of a kernel depends on."""
    if device.type == "cuda":
        return device.index, 0
    if device.type == "cpu":
        return -1, torch.get_num_threads()
    raise InputError(f"the kernels run on a CPU or an NVIDIA GPU, not on {device}")


@functools.cache
def info_at(place: tuple[int, int]) -> Any:
    ordinal, threads = place
    return _nibblebench.query_cpu(threads) if ordinal < 0 else _nibblebench.query_cuda(ordinal)


def stream_at(place: tuple[int, int]) -> int:
    # Triton and Inductor ask in the same way, as a Stream object costs microseconds.
    return 0 if place[0] < 0 else int(torch._C._cuda_getCurrentRawStream(place[0]))


@contextlib.contextmanager
def opened(device: torch.device) -> Iterator[Any]:
    """The library's own device, for work at load time. Its stream is not PyTorch's, so each waits for the other."""
    ordinal, threads = place_of(device)
    if ordinal < 0:
        yield _nibblebench.open_cpu(threads)
        return
    with torch.cuda.device(ordinal):
        torch.cuda.current_stream().synchronize()
        yield _nibblebench.open_cuda(ordinal)


def adopt(array: Any) -> torch.Tensor:
    """A copy, in PyTorch's memory, of a tensor of the library's."""
    tensor = torch.from_dlpack(array).clone(memory_format=torch.contiguous_format)
    if tensor.is_cuda:
        torch.cuda.current_stream(tensor.device).synchronize()  # the original may now be freed
    return tensor


class Allocator:
    """Lets the library pack into PyTorch's memory."""

    def __init__(self, device: torch.device) -> None:
        self.tensor = torch.empty(0, dtype=torch.uint8, device=device)

    def __call__(self, size: int) -> torch.Tensor:
        self.tensor = self.tensor.new_empty(size)
        return self.tensor
