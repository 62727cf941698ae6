"""Replaces a model's layers with ours."""

import contextlib
import fnmatch
import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping

import _nibblebench
import torch

from nibblebench.torch import linear
from nibblebench.torch.experts import Matrices
from nibblebench.torch.native import InputError, dtype_name, place_of
from nibblebench.torch.sources import Dense, Stacked, dense_of, is_linear, text_layers
from nibblebench.torch.weights import Weights

# Children of one module that read the same input, in their order.
ATTENTION = (
    ("q_proj", "k_proj", "v_proj"),
    ("query", "key", "value"),
    ("q", "k", "v"),
    ("q_a_proj", "kv_a_proj_with_mqa"),
)
MLP = (("gate_proj", "up_proj"), ("w1", "w3"), ("wi_0", "wi_1"))


@contextlib.contextmanager
def blamed(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def groups_of(model: torch.nn.Module, names: Iterable[str], fuse: bool) -> Iterator[list[str]]:
    """Each name once, beside those that read the same input."""
    two_stacks = getattr(getattr(model, "config", None), "is_encoder_decoder", False)
    left = dict.fromkeys(names)
    while left:
        name = next(iter(left))
        owner, dot, last = name.rpartition(".")
        # In cross-attention the keys and values read another input than the queries.
        sets = MLP if two_stacks or "cross" in owner.lower() else ATTENTION + MLP
        siblings = next((each for each in sets if fuse and last in each), (last,))
        group = [owner + dot + each for each in siblings if owner + dot + each in left]
        for each in group:
            del left[each]
        yield group


def replace_layers(
    model: torch.nn.Module,
    devices: Mapping[str, torch.device],
    weights_for: Callable[[str], Weights],
    experts_for: Callable[[str], Matrices],
    fuse: bool,
    saveable: bool,
) -> None:
    """Replaces the modules that `devices` names, a few at a time, so that each dense weight is freed early."""
    first_names: dict[int, str] = {}
    firsts = {name: first_names.setdefault(id(model.get_submodule(name)), name) for name in devices}
    for group in groups_of(model, first_names.values(), fuse):
        owner = group[0].rpartition(".")[0]
        parent, device = model.get_submodule(owner), devices[group[0]]
        with blamed(", ".join(group)):
            if is_linear(model.get_submodule(group[0])):
                plain = {name.rpartition(".")[2]: weights_for(name) for name in group}
                layers: Mapping[str, torch.nn.Module] = linear.fuse(parent, plain, device, saveable)
            else:
                stacked = Stacked(model.get_submodule(group[0]))
                layers = {group[0].rpartition(".")[2]: stacked.replacement(experts_for(group[0]), device, saveable)}
        for name, layer in layers.items():
            parent.add_module(name, layer.train(parent.training))
    for name, first in firsts.items():
        model.set_submodule(name, model.get_submodule(first))
    if hasattr(model, "save_pretrained"):
        # It would undo what loading did to the dense weights, and so join the codes and schemes of Q, K and V.
        model._weight_conversions = []


def require_runnable(dtype: torch.dtype, device: torch.device) -> None:
    dtype_name(dtype)
    if place_of(device)[0] >= 0 and dtype == torch.float32:
        raise InputError("on a GPU the kernels take float16 or bfloat16, not float32")


def _covers(pattern: str, name: str) -> bool:
    return fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(name, f"{pattern}.*")


def quantize_(
    model: torch.nn.Module,
    recipe: str,
    *,
    skip: Iterable[str] = (),
    fuse: bool = True,
    saveable: bool = True,
    sparsity: str = "none",
    density: float = 0.5,
) -> torch.nn.Module:
    """Converts the model's linear layers and experts in place, each on its own device, and returns the model.

    `skip` has patterns, such as "*.down_proj", of modules that stay as they are. With `saveable=False` the plain form
    of the weights is not kept, so the model can be neither saved nor moved.
    """
    if _nibblebench.Recipe(recipe, sparsity).is_baseline:
        return model
    patterns = [skip] if isinstance(skip, str) else list(skip)
    for pattern in patterns:
        if not any(_covers(pattern, name) for name, _ in model.named_modules(remove_duplicate=False)):
            warnings.warn(f'skip has "{pattern}", which matches no whole name, as "*.down_proj" would', stacklevel=2)
    devices = {}
    for name, module in text_layers(model):
        if any(_covers(pattern, name) for pattern in patterns):
            continue
        with blamed(name):
            weight = module.weight if is_linear(module) else Stacked(module).module.down_proj
            require_runnable(weight.dtype, weight.device)
        devices[name] = weight.device
    if not devices:
        raise InputError("the model has no layer to convert; for a single one, use Linear.of(Weights.quantize(...))")
    quantize = functools.partial(Weights.quantize, recipe=recipe, sparsity=sparsity, density=density)

    def quantized(dense: Dense) -> Weights:
        return quantize(dense[0], bias=dense[1])

    def experts_for(name: str) -> Matrices:
        return [
            {role: quantized(each) for role, each in expert.items()} for expert in Stacked(model.get_submodule(name))
        ]

    replace_layers(
        model, devices, lambda name: quantized(dense_of(model.get_submodule(name))), experts_for, fuse, saveable
    )
    return model
