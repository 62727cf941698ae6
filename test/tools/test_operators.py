import copy
import weakref

import pytest
import torch
from tiny_models import DEVICES, distance

from nibblebench.gating import Gating
from nibblebench.torch import Experts, Linear, Weights

ops = torch.ops.nibblebench
pytestmark = pytest.mark.parametrize("device", DEVICES)

WEIGHT_ONLY = ["int8wo", "int4wo-32", "int4wo-128-hqq", "int4wo-64-symm", "uintx-3-64", "uintx-4-32", "fp6"]
WEIGHT_ONLY += ["float8wo", "mxfp4wo", "nvfp4wo", "marlin+2:4", "baseline+2:4", "baseline+block"]
WITH_ACTIVATIONS = ["int8dq", "int8adq-int4w-symm", "marlin-qqq", "float8dq-tensor", "float8dq-row", "float8dq-block"]
WITH_ACTIVATIONS += ["float8dq-mxfp4w", "int8_dynamic_activation_intx_weight-4-32-True", "int8dq_prefill_wo_decode"]


def normal(device, *shape, dtype=torch.bfloat16):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(device, dtype)


def layer_of(device, recipe="int4wo-32", k=203, n=77):
    name, _, sparsity = recipe.partition("+")
    weights = Weights.quantize(normal(device, n, k), name, normal(device, n), sparsity=sparsity or "none")
    return Linear.of(weights)


def arguments_of(layer, x):
    return x, layer.product.packed, layer.product.bias, layer.product.layout


def experts_of(device):
    shapes = {"gate_proj": (48, 64), "up_proj": (48, 64), "down_proj": (64, 48)}
    torch.manual_seed(0)
    dense = [
        {role: torch.randn(shape).to(device, torch.bfloat16) / 8 for role, shape in shapes.items()} for _ in range(3)
    ]
    experts = [{role: Weights.quantize(w, "mxfp4wo") for role, w in each.items()} for each in dense]
    ids = torch.tensor([[0, 2], [2, -1], [1, 0]], dtype=torch.int32, device=device)
    routing = (ids, normal(device, 3, 2, dtype=torch.float32))
    return Experts(experts, Gating(), device), experts, routing


@pytest.mark.parametrize("recipe", WEIGHT_ONLY + WITH_ACTIVATIONS)
def test_every_format_multiplies_its_own_values(device, recipe):
    layer = layer_of(device, recipe)
    for shape in [(203,), (1, 203), (2, 35, 203)]:
        x = normal(device, *shape)
        wanted = x.float().cpu() @ layer.weights.dequantize().T + layer.bias.float().cpu()
        # e4m3 keeps four bits of x, and bf16 eight of y.
        assert distance(layer(x), wanted) < (6e-3 if recipe in WEIGHT_ONLY else 4e-2)
        assert torch.equal(layer(x), ops.linear(*arguments_of(layer, x)))
    assert layer(normal(device, 2, 0, 203)).shape == (2, 0, 77)


def test_x_may_have_any_strides(device):
    layer = layer_of(device)
    wide = normal(device, 4, 3, 410)
    for x in (wide[..., 1:204], wide[..., :406:2], wide[0, 0, :203].expand(5, 203), wide[..., :203].transpose(0, 1)):
        assert distance(layer(x), layer(x.contiguous())) < 1e-3


def test_the_operators_pass_opcheck(device):
    x = normal(device, 2, 3, 203)
    torch.library.opcheck(ops.linear, arguments_of(layer_of(device, "float8dq-row"), x))
    layer, _, routing = experts_of(device)
    torch.library.opcheck(ops.moe, (normal(device, 3, 64), *routing, layer.packed, layer.layout))
    torch.library.opcheck(ops.rmsnorm_quant, (x, normal(device, 203), torch.int8, None))
    torch.library.opcheck(ops.rmsnorm_quant, (x, normal(device, 203), torch.int8, x + 1))
    torch.library.opcheck(ops.unpack, (torch.arange(24, dtype=torch.uint8, device=device).view(4, 3, 2), 2))


def test_the_routed_layer_is_its_formula(device):
    layer, experts, (ids, weights) = experts_of(device)
    x = normal(device, 3, 64)
    wanted = torch.zeros(3, 64)
    for token, slot in (ids >= 0).nonzero().tolist():
        gate, up, down = (each.dequantize() for each in experts[ids[token, slot]].values())
        row = x[token].float().cpu()
        wanted[token] += weights[token, slot].cpu() * (down @ (torch.nn.functional.silu(gate @ row) * (up @ row)))
    assert distance(layer(x, ids.long(), weights), wanted) < 1e-2


@pytest.mark.parametrize("bits", [2, 4])
def test_unpack_gives_each_field_its_own_rows(device, bits):
    packed = torch.arange(256, dtype=torch.uint8, device=device).view(8, 32).T
    wanted = torch.cat([packed >> shift & (2**bits - 1) for shift in range(0, 8, bits)])
    assert torch.equal(ops.unpack(packed, bits), wanted)


def test_the_norm_chains_into_a_product(device):
    layer = layer_of(device, "float8dq-block", k=256)
    x, residual, gain = normal(device, 5, 256), normal(device, 256, 5).T.contiguous() * 2, normal(device, 256)
    total = x + residual
    codes, scales = ops.rmsnorm_quant(x, gain, torch.float8_e4m3fn, residual, in_groups=True)
    values = codes.float() * scales.repeat_interleave(128, -1)
    assert torch.equal(residual, total)
    assert distance(values, torch.nn.functional.rms_norm(total.float(), [256], gain.float(), 1e-6)) < 4e-2
    wanted = values.cpu() @ layer.weights.dequantize().T + layer.bias.float().cpu()
    assert distance(ops.linear(*arguments_of(layer, codes), scales), wanted) < 6e-3


def test_wrong_arguments_are_exceptions_that_name_them(device):
    layer = layer_of(device)
    x, packed, bias, layout = arguments_of(layer, normal(device, 2, 203))
    experts, _, (ids, weights) = experts_of(device)
    cases = {
        r"x is f16 \[2, 203\]": lambda: layer(x.half()),
        r"x is bf16 \[2, 202\]": lambda: layer(x[:, 1:]),
        "x cannot be torch.bool": lambda: layer(x > 0),
        "at least one axis": lambda: layer(x[0, 0]),
        "x is on meta": lambda: layer(x.to("meta")),
        "weights is": lambda: ops.linear(x, packed[:-1], bias, layout),
        "bias is": lambda: ops.linear(x, packed, bias[1:], layout),
        "not a linear one": lambda: ops.linear(x, packed, bias, experts.layout),
        "topk_weights is": lambda: experts(normal(device, 3, 64), ids, weights[:2]),
        "must be integers": lambda: experts(normal(device, 3, 64), weights, ids),
        "residual is": lambda: ops.rmsnorm_quant(x, x[0], torch.int8, x[:1]),
        "2 or 4 bits": lambda: ops.unpack(packed, 3),
        "NaN": lambda: Weights.quantize(x / 0, "int8wo"),
        "int8wo": lambda: Weights.quantize(x, "int8w"),
    }
    for message, call in cases.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("compiled", [False, True])
def test_only_the_backward_pass_is_refused(device, compiled):
    layer = layer_of(device)
    run = torch.compile(layer, fullgraph=True, backend="aot_eager") if compiled else layer
    y = run(normal(device, 2, 203).requires_grad_())
    with pytest.raises(RuntimeError, match="for inference"):
        y.sum().backward()


def test_a_graph_replays_on_new_input(device):
    if device == "cpu":
        pytest.skip("needs a GPU")
    layer, x = layer_of(device, "float8dq-row", k=256, n=128), normal(device, 70, 256)
    layer(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = layer(x)
    x.copy_(normal(device, 71, 256)[1:])
    graph.replay()
    assert torch.equal(y, layer(x))


@pytest.mark.parametrize(
    "recipe",
    ["int8dq", "int8adq-int4w-symm", *(f"int8_dynamic_activation_intx_weight-{bits}-256-True" for bits in (3, 4, 8))],
)
@pytest.mark.parametrize("m", [1, 11])
def test_the_largest_integer_codes_do_not_overflow_their_sums(device, recipe, m):
    signs = torch.tensor([1.0, -1.0], dtype=torch.bfloat16, device=device)
    layer = Linear.of(Weights.quantize(signs.repeat(20)[:, None].expand(40, 1003), recipe))
    for sign in signs:
        x = sign.expand(m, 1003)
        assert distance(layer(x), x.float().cpu() @ layer.weights.dequantize().T) < 1e-2


def test_buffers_that_are_swapped_out_are_freed(device):
    layer, x = layer_of(device), normal(device, 3, 203)
    expected = layer(x)
    for name in ("packed", "bias"):
        old = weakref.ref(getattr(layer.product, name))
        setattr(layer.product, name, old().clone())
        assert old() is None
        assert torch.equal(layer(x), expected)


def test_a_copy_of_a_layer_reads_its_own_weights(device):
    layer, x = layer_of(device), normal(device, 3, 203)
    expected, other = layer(x), copy.deepcopy(layer)
    layer.product.packed.zero_()
    layer.product.bias.zero_()
    assert torch.equal(other(x), expected)
