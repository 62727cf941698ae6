"""Loads a quantized checkpoint into a transformers model, with no dense copy of its quantized layers."""

import contextlib
import copy
import functools
import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from pathlib import Path
from typing import Any

import _nibblebench
import huggingface_hub
import torch
import transformers
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming, rename_source_key
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from nibblebench.errors import first_line
from nibblebench.torch.convert import blamed, replace_layers, require_runnable
from nibblebench.torch.experts import Matrices
from nibblebench.torch.native import LAYER_DTYPES, InputError
from nibblebench.torch.sources import STACKS, Stacked, dense_of, is_called, is_linear, text_layers
from nibblebench.torch.stored import Stored, own_experts, read_folder
from nibblebench.torch.ties import retie, untie
from nibblebench.torch.weights import Weights

METHOD = "nibblebench"

# Those of transformers' arguments that say where a model's files are.
LOCATING = ("revision", "subfolder", "token", "cache_dir", "local_files_only", "force_download")


def find_folder(
    path_or_name: str | os.PathLike[str], weights: bool = True, subfolder: str = "", **download: Any
) -> Path:
    """A folder as it is. A name is downloaded from the Hugging Face Hub, unless its cache has it."""
    path = Path(path_or_name).expanduser()
    if path.is_dir():
        return path / subfolder
    patterns = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"] if weights else ["config.json"]
    copies = ["*/*", "consolidated*"]  # of the weights, for other programs
    allowed, ignored = ([Path(subfolder, each).as_posix() for each in globs] for globs in (patterns, copies))
    try:
        name = os.fspath(path_or_name)
        root = huggingface_hub.snapshot_download(name, allow_patterns=allowed, ignore_patterns=ignored, **download)
        return Path(root, subfolder)
    except huggingface_hub.errors.GatedRepoError:
        raise InputError(f"'{path_or_name}' is gated: accept its terms on the Hub, and run `hf auth login`") from None
    except (OSError, ValueError) as error:
        cause = first_line(error)
        raise InputError(f"'{path_or_name}' is neither a folder nor a model that can be downloaded: {cause}") from None


def read_config(folder: Path, /, **arguments: Any) -> tuple[Any, dict[str, Any]]:
    """With the arguments that override its keys, and the other arguments."""
    try:
        keys, _ = transformers.PreTrainedConfig.get_config_dict(folder)
        reader: Any = transformers.AutoConfig
        if keys.get("model_type") not in transformers.CONFIG_MAPPING:
            # Kimi-K2 has a type and code of its own, but names DeepSeek-V3's class.
            reader = getattr(_class_named(keys.get("architectures")), "config_class", None)
        if reader is None:
            raise ValueError(
                f"it has no model of the type {keys.get('model_type')}, and a checkpoint's code is not run"
            )
        config, others = reader.from_pretrained(folder, return_unused_kwargs=True, trust_remote_code=False, **arguments)
    except (OSError, ValueError) as error:
        raise InputError(f"transformers cannot read the config of {folder}: {first_line(error)}") from None
    return config, {key: value for key, value in others.items() if key in arguments}


def _class_named(architectures: list[str] | None) -> Any:
    return getattr(transformers, (architectures or [""])[0], None)


def _dtype_of(config: Any, wanted: torch.dtype | str | None) -> torch.dtype:
    if wanted is None or wanted == "auto":
        # A model with a tower may state its type only for the text.
        stated = (config.dtype, config.get_text_config(decoder=True).dtype)
        return next((each for each in stated if each in LAYER_DTYPES.values()), torch.float32)
    return getattr(torch, wanted, wanted) if isinstance(wanted, str) else wanted


def _block_of(name: str) -> int | None:
    return next((int(part) for part in name.split(".") if part.isdigit()), None)


def _renamed(renamings: list[Any], modules: Container[str], name: str) -> str:
    if name in modules:
        return name
    key = f"{name}.weight"
    for renaming in renamings:
        key = renaming.rename_source_key(key)[0]
    return key.rpartition(".")[0]


def _match(
    stored: Iterable[str], modules: Iterable[str], renamed: Callable[[str], str], by_name: bool
) -> dict[str, str]:
    """The stored name for each module's. Beyond its renamings, transformers may add or drop a prefix."""
    blocks = defaultdict(list)
    for module in modules:
        blocks[_block_of(module)].append(module)
    found: dict[str, str] = {}
    for name in stored:
        key = renamed(name)
        backwards = key.split(".")[::-1]
        ends = {each: len(os.path.commonprefix([backwards, each.split(".")[::-1]])) for each in blocks[_block_of(key)]}
        best = [each for each, length in ends.items() if length == max(ends.values()) and length >= by_name]
        if len(best) != 1 or best[0] in found:
            raise InputError(f"the checkpoint's {name} is not one of the layers that we can convert in its model")
        found[best[0]] = name
    return found


def _match_exactly(model: Any, stored: Iterable[str], transforms: list[Any]) -> dict[str, str]:
    """The stored name for each module that transformers would load from one. The model may lack a tower or a draft."""
    weights = dict(model.named_parameters(remove_duplicate=False))
    renamings = [each for each in transforms if isinstance(each, WeightRenaming)]
    converters = [each for each in transforms if not isinstance(each, WeightRenaming)]
    found = {}
    for name in stored:
        key, converted = rename_source_key(f"{name}.weight", renamings, converters, model.base_model_prefix, weights)
        if f"{name}.weight" in weights and key not in weights:
            key, converted = f"{name}.weight", None
        if key in weights and converted:
            raise InputError(f"the checkpoint has {name} quantized, but transformers rearranges it as it loads")
        if key in weights:
            found[key.rpartition(".")[0]] = name
    return found


def _to_bare_shape(module: torch.nn.Module, key: str, dtype: torch.dtype | None = None) -> None:
    shape = torch.empty_like(getattr(module, key), device="meta", dtype=dtype)
    delattr(module, key)
    setattr(module, key, shape)


@register_quantization_config(METHOD)
class _Plan(QuantizationConfigMixin):
    """Carries the stored names through transformers' loader."""

    def __init__(
        self, layers: Iterable[str] = (), experts: Iterable[str] = (), others: Iterable[str] = (), **_: Any
    ) -> None:
        self.quant_method = METHOD
        self.layers = list(layers)
        self.experts = list(experts)
        self.others = list(others)


@register_quantizer(METHOD)
class _Loader(HfQuantizer):
    """Has transformers load all but the quantized layers, whose parameters become bare shapes."""

    requires_calibration = False
    is_trainable = False

    def is_serializable(self, *_: Any, **__: Any) -> bool:
        return False

    def _process_model_before_weight_loading(self, model: Any, **_: Any) -> None:
        modules, text = dict(model.named_modules(remove_duplicate=False)), dict(text_layers(model))
        linear = {name for name, module in text.items() if is_linear(module)}
        plan, transforms = self.quantization_config, get_model_conversion_mapping(model)
        renamed = functools.partial(_renamed, [each for each in transforms if isinstance(each, WeightRenaming)], text)
        self.own = own_experts(plan.layers, renamed)
        layers = [name for name in plan.layers if name.rsplit(".", 2)[0] not in self.own]
        # A saved folder does not tell its head and towers from the text model's layers.
        others = _match_exactly(
            model, [*plan.others, *(each for each in layers if renamed(each) not in text)], transforms
        )
        self.names = _match([name for name in layers if name not in others.values()], linear, renamed, by_name=True)
        self.names |= _match([*plan.experts, *self.own], text.keys() - linear, renamed, by_name=False)
        # Many a router is a linear layer whose weight its parent reads.
        self.names |= {
            name: stored
            for name, stored in others.items()
            if name in text or (is_called(modules, name) and not _nibblebench.is_router(name))
        }
        self.dense = {name: stored for name, stored in others.items() if name not in self.names}
        self.ties = untie(model, self.names.keys() | self.dense.keys())
        for name in self.names:
            for key in list(dict(modules[name].named_parameters(recurse=False))):
                if is_linear(modules[name]) or key.startswith(STACKS):
                    _to_bare_shape(modules[name], key)
        in_f32 = [glob.replace("*", ".*") for glob in model._get_dtype_plan(model.config.dtype)]
        for name in self.dense:
            is_f32 = any(re.search(pattern, f"{name}.weight") for pattern in in_f32)
            _to_bare_shape(modules[name], "weight", torch.float32 if is_f32 else None)


@contextlib.contextmanager
def _no_loading_report() -> Iterator[None]:
    """It would list each quantized tensor as unexpected. We check its lists ourselves."""
    logger = logging.getLogger("transformers.modeling_utils")

    def keeps(record: logging.LogRecord) -> bool:
        return "LOAD REPORT" not in record.getMessage()

    logger.addFilter(keeps)
    try:
        yield
    finally:
        logger.removeFilter(keeps)


def _require_whole(model: torch.nn.Module, missing: Collection[str], unexpected: Iterable[str]) -> None:
    """transformers would fill a missing weight at random, and take a quantized one without its scales."""
    if missing:
        raise InputError(f"the checkpoint lacks {min(missing)}, or has it quantized where we do not convert a layer")
    parameters = {name for name, _ in model.named_parameters(remove_duplicate=False)}
    for key in sorted(unexpected):
        if "_scale" in key and key.rpartition("_scale")[0] in parameters:
            raise InputError(f"the checkpoint has {key}, but that is no layer that we convert")


def _require_like(weights: Weights, dense: torch.Tensor, bias: torch.Tensor | None) -> Weights:
    if weights.shape != dense.shape:
        raise InputError(f"the checkpoint has the shape {list(weights.shape)}, but its config {list(dense.shape)}")
    if bias is not None and "bias" not in weights.parts:
        raise InputError("the checkpoint lacks the bias")
    return weights


def _dequantize(model: torch.nn.Module, stored: Stored, names: dict[str, str]) -> None:
    """For the modules that need their weight as a tensor, such as routers and embeddings."""
    for name in names:
        module = model.get_submodule(name)
        with blamed(name):
            values = _require_like(stored.matrix(names[name]), module.weight, None).dequantize()
        module.weight = torch.nn.Parameter(values.to(module.weight.dtype))


def _install(
    model: torch.nn.Module, stored: Stored, names: dict[str, str], device: torch.device, fuse: bool, saveable: bool
) -> None:
    def weights_for(name: str) -> Weights:
        return _require_like(stored.matrix(names[name]), *dense_of(model.get_submodule(name)))

    def experts_for(name: str) -> Matrices:
        stacked = Stacked(model.get_submodule(name))
        if stacked.interleaved and names[name] in stored.halved:
            raise InputError("gate and up rows that alternate are read only from gpt-oss's checkpoints")
        experts, shapes = stored.experts[names[name]](), list(stacked)
        if [set(each) for each in experts] != [set(each) for each in shapes]:
            raise InputError("the checkpoint has other experts than its config")
        return [
            {role: _require_like(expert[role], *dense) for role, dense in wanted.items()}
            for expert, wanted in zip(experts, shapes, strict=True)
        ]

    replace_layers(model, dict.fromkeys(sorted(names), device), weights_for, experts_for, fuse, saveable)


def from_pretrained(
    path_or_name: str | os.PathLike[str],
    *,
    device: torch.device | str = "cpu",
    dtype: torch.dtype | str | None = None,
    config: Any = None,
    model_class: Any = None,
    fuse: bool = True,
    saveable: bool = True,
    **arguments: Any,
) -> torch.nn.Module:
    """The model of a checkpoint, whose stored codes and scales run as they are. `arguments` go to transformers.

    `dtype` and `model_class` are by default the config's.
    """
    if arguments.pop("device_map", None) is not None:
        raise InputError('a model is loaded onto one device: give device="cuda" or its like in place of device_map')
    arguments.pop("trust_remote_code", None)
    older_dtype = arguments.pop("torch_dtype", None)
    folder = find_folder(path_or_name, **{key: arguments.pop(key) for key in LOCATING if key in arguments})
    if not (folder / "config.json").is_file():
        raise InputError(f"'{folder}' has no config.json")
    config, arguments = read_config(folder, **arguments) if config is None else (copy.deepcopy(config), arguments)
    for section in (config, config.get_text_config(decoder=True)):
        for key in ("quantization_config", "compression_config"):
            vars(section).pop(key, None)
    device = torch.empty(0, device=device).device
    dtype = _dtype_of(config, dtype or older_dtype)
    require_runnable(dtype, device)
    stored = read_folder(folder, dtype)
    kind = model_class or _class_named(config.architectures) or transformers.AutoModelForCausalLM
    plan = _Plan(stored.layers, stored.experts, stored.others)
    with _no_loading_report():
        model, report = kind.from_pretrained(
            folder, config=config, dtype=dtype, quantization_config=plan, output_loading_info=True, **arguments
        )
    loader = model.hf_quantizer
    stored.gather(loader.own)
    loader.remove_quantization_config(model)
    # A head that the checkpoint lacks takes the dequantized embedding.
    ties = {
        target: source
        for target, source in loader.ties.items()
        if target in report["missing_keys"] and source.rpartition(".")[0] in loader.dense
    }
    _require_whole(model, set(report["missing_keys"]) - ties.keys(), report["unexpected_keys"])
    _dequantize(model, stored, loader.dense)
    retie(model, ties)
    _install(model, stored, loader.names, device, fuse, saveable)
    return model.to(device)
