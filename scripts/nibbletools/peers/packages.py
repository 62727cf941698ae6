"""The peers that run where their package is installed, each with its default choice of kernel."""

import json
from typing import Any

import torch

from nibbletools.peers import problems
from nibbletools.peers.plan import Unsupported
from nibbletools.peers.problems import Case
from nibbletools.results import Row


def humming(row: Row, *, symmetric: bool = False) -> Case:
    from humming.layer import HummingLayer
    from humming.tune import get_heuristics_config

    product = _tiled_product(row, symmetric=symmetric)
    config = {
        "dtype": "uint4",
        "group_size": product.group,
        "has_zero_point": not symmetric,
        "is_fp_zero_point": not symmetric,
    }
    layer = HummingLayer(shape_n=product.n, shape_k=product.k, weight_config=config, torch_dtype=product.x.dtype).cuda()
    tensors = {
        "weight": (product.codes[:, ::2] | product.codes[:, 1::2] << 4).view(torch.int32),
        "weight_scale": product.scales,
    }
    layer.load_from_tensors(tensors if symmetric else tensors | {"zero_point": product.zeros})
    layer.transform()
    # What it would choose itself, but without first compiling its kernels for every other token count.
    tuning = json.dumps(get_heuristics_config(layer.humming_config, shape_m=len(product.x)))
    return _layer_case(product, layer, tuning_config=tuning)


def humming_symmetric(row: Row) -> Case:
    """Without zero points, so with less to do than our rows."""
    return humming(row, symmetric=True)


def gemlite(row: Row) -> Case:
    from gemlite import DType, GemLiteLinear

    product = _tiled_product(row)
    dtype = DType.FP16 if product.x.dtype == torch.float16 else DType.BF16
    layer = GemLiteLinear(4, product.group, product.k, product.n, input_dtype=dtype, output_dtype=dtype)
    layer.pack(product.codes, product.scales.view(-1, 1), product.zeros.view(-1, 1))
    return _layer_case(product, layer)


def vllm(row: Row) -> Case:
    from vllm._custom_ops import rms_norm_dynamic_per_token_quant

    norm = problems.Norm(row)

    def run(x: torch.Tensor, weight: torch.Tensor, residual: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        q, scale = rms_norm_dynamic_per_token_quant(x, weight, problems.EPS, norm.code_type, residual=residual)
        return q, scale, residual

    return norm.case(run)


def _tiled_product(row: Row, *, symmetric: bool = False) -> problems.Int4Product:
    if any(size % 64 != 0 for size in problems.sizes(row, "k", "n")):
        raise Unsupported("K or N is not a multiple of 64")
    return problems.Int4Product(row, symmetric=symmetric)


def _layer_case(product: problems.Int4Product, layer: Any, **options: Any) -> Case:
    return Case(lambda x, copy: copy(x, **options), (product.x, layer), product.error_of)
