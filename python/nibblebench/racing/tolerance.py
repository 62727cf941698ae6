"""Judges any function's results, element by element. docs/racing.md gives the rule."""

import math
from collections.abc import Iterable

import torch

Verdict = tuple[float, str]  # the largest deviation over its element's tolerance, and that element
PASSED: Verdict = (0.0, "")
LEAST_ROW = 32  # fewer elements say little about the size of their terms


def as_numbers(tensor: torch.Tensor) -> torch.Tensor:
    """PyTorch cannot compute with pairs of FP4 codes, so they count as bytes."""
    return tensor.view(torch.uint8) if tensor.dtype == torch.float4_e2m1fn_x2 else tensor


def roundoff(dtype: torch.dtype) -> float:
    """Of one rounding to the type, but no less than a long sum may lose."""
    return max(float(torch.finfo(dtype).eps) / 2, 2.0**-40 if dtype in (torch.float64, torch.complex128) else 2.0**-17)


def worst(name: str, got: torch.Tensor, wanted: torch.Tensor, tolerance: torch.Tensor | float) -> Verdict:
    """A NaN is never right, and an infinity only where the same is wanted."""
    if got.numel() == 0:
        return PASSED
    got = got.to(wanted.dtype)
    errors = ((got - wanted).abs() / tolerance).nan_to_num(math.inf, math.inf)
    if not wanted.is_floating_point() and not wanted.is_complex():
        errors = errors.masked_fill(errors == 0, math.inf)  # where a difference has wrapped around
    errors = errors.masked_fill(got == wanted, 0)
    place = tuple(int(index) for index in torch.unravel_index(errors.argmax(), errors.shape))
    text = f"{name}{list(place) or ''} is {got[place].item():.9g}, but the reference is {wanted[place].item():.9g}"
    return float(errors[place]), text


def judge(
    name: str,
    got: torch.Tensor,
    wanted: torch.Tensor,
    input_types: Iterable[torch.dtype],
    rtol: float | None,
    atol: float | None,
    *,
    nans_match: bool,
) -> Verdict:
    if got.shape != wanted.shape:
        return math.inf, f"{name} has the shape {list(got.shape)}, but the reference has {list(wanted.shape)}"
    got, wanted = as_numbers(got), as_numbers(wanted)
    if got.is_complex() or wanted.is_complex():
        wide = torch.complex128
    elif got.is_floating_point() or wanted.is_floating_point():
        wide = torch.float64 if torch.float64 in (got.dtype, wanted.dtype) else torch.float32
    else:
        wide = torch.int64
    given, types = got.dtype, [got.dtype, wanted.dtype, *input_types]
    got, wanted = got.to(wide), wanted.to(got.device, wide)
    if nans_match:
        both = got.isnan() & wanted.isnan()
        got, wanted = got.masked_fill(both, 0), wanted.masked_fill(both, 0)
    size = wanted.abs().nan_to_num(0, 0)
    if rtol is not None or atol is not None:
        return worst(name, got, wanted, (atol or 0) + (rtol or 0) * size)
    if not given.is_floating_point and not given.is_complex:
        return worst(name, got, wanted, 0.0)
    step = torch.finfo(given).smallest_normal * torch.finfo(given).eps
    if given.itemsize == 1:  # a code may be its neighbour, and no other
        return worst(name, got, wanted, 2.5 * roundoff(given) * size + 1.25 * step)
    # 8-bit inputs are codes, which kernels multiply exactly.
    u = max(roundoff(own) for own in types if (own.is_floating_point or own.is_complex) and own.itemsize > 1)
    verdict = worst(name, got, wanted, u * (4 * size + 8 * _typical(size)) + step)
    if verdict[0] > 1 or size.numel() < LEAST_ROW:
        return verdict
    # A small bias passes in every element, but not in all together.
    deviation, scale = float(_rms((got - wanted).abs().nan_to_num(0))), float(_rms(size))
    text = f"{name} is off by {deviation:.3g} in the root mean square, where the reference's is {scale:.3g}"
    return max(verdict, (deviation / (3 * u * scale + step), text))


def _rms(sizes: torch.Tensor, axis: int | None = None) -> torch.Tensor:
    norm = torch.linalg.vector_norm(sizes, dim=axis, keepdim=axis is not None, dtype=torch.float64)
    return (norm / math.sqrt(max(sizes.numel() if axis is None else sizes.shape[axis], 1))).to(sizes.dtype)


def _typical(size: torch.Tensor) -> torch.Tensor:
    """The size of each element's terms, which its own value hides where they cancel."""
    if size.dim() == 0 or size.shape[-1] < LEAST_ROW or size.numel() == 0:
        return _rms(size)
    return torch.maximum(_rms(size, -1), _rms(size.reshape(-1, size.shape[-1]), 0)[0])
