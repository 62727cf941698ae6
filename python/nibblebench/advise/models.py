"""The unquantized model, and its quantized copies one at a time."""

import copy
import functools
import itertools
from pathlib import Path
from typing import Any

import _nibblebench
import torch
import transformers

from nibblebench.errors import InputError, first_line
from nibblebench.report.advice import size_text
from nibblebench.torch.convert import quantize_
from nibblebench.torch.pretrained import from_pretrained, read_config
from nibblebench.torch.sources import text_layers

# What the widest recipes take, with their scales.
MOST_BYTES_PER_WEIGHT = 1.25
HEAD_ROWS_AT_ONCE = 8192


def is_quantized(config: Any) -> bool:
    return any(getattr(each, "quantization_config", None) for each in (config, config.get_text_config(decoder=True)))


def skeleton_of(config: Any) -> torch.nn.Module:
    """The model's shapes, in no memory."""
    names = config.architectures or []
    if config.is_encoder_decoder or any("ForMaskedLM" in name for name in names):
        raise InputError(f"quality is measured on a causal language model, which this {config.model_type} is not")
    try:
        with torch.device("meta"):
            return transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    except ValueError:
        raise InputError(f"transformers has no causal language model of the type {config.model_type}") from None


def shapes_of(config: Any) -> list[torch.Size]:
    return [parameter.shape for parameter in skeleton_of(config).parameters()]


def context_of(config: Any) -> int | None:
    return getattr(config.get_text_config(decoder=True), "max_position_embeddings", None) or None


def require_memory(config: Any, dtype: torch.dtype, device: torch.device, window: int, candidates: bool) -> None:
    skeleton = skeleton_of(config)
    weights = sum(parameter.numel() for parameter in skeleton.parameters())
    linear = sum(each.numel() for _, module in text_layers(skeleton) for each in module.parameters())
    # A recipe's copy shares the embeddings and norms, and a candidate has its own.
    quantized = linear * MOST_BYTES_PER_WEIGHT + (weights - linear) * dtype.itemsize * candidates
    logits = 3 * window * config.get_text_config(decoder=True).vocab_size * torch.float32.itemsize
    needed = weights * dtype.itemsize + quantized + logits
    available = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else _nibblebench.available_host_bytes()
    if needed > available:
        raise InputError(
            f"this needs about {size_text(needed)} of memory, and {device} has {size_text(available)}: "
            f"{size_text(weights * dtype.itemsize)} for the model, {size_text(quantized)} for one quantized copy, and "
            f"{size_text(logits)} for the logits, which a smaller --max-tokens cuts"
        )


class WideProducts(torch.overrides.TorchFunctionMode):
    """On most CPUs PyTorch multiplies 16-bit matrices dozens of times more slowly than in f32, with the same sums."""

    PRODUCTS = (torch.nn.functional.linear, torch.addmm, torch.matmul, torch.bmm, torch.Tensor.matmul)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function not in self.PRODUCTS or kwargs or not args[0].is_cpu or args[0].dtype.itemsize != 2:
            return function(*args, **(kwargs or {}))
        return function(*(None if each is None else each.float() for each in args)).to(args[0].dtype)


def _head_in_f32(head: torch.nn.Linear, x: torch.Tensor) -> torch.Tensor:
    logits = torch.cat([x.float() @ rows.float().T for rows in head.weight.split(HEAD_ROWS_AT_ONCE)], -1)
    return logits if head.bias is None else logits + head.bias


def _with_exact_logits(model: Any) -> Any:
    """Rounding the logits to 16 bits would cost more KL than an 8-bit recipe does."""
    head = model.get_output_embeddings()
    if type(head) is torch.nn.Linear:
        head.forward = functools.partial(_head_in_f32, head)
    return model.eval()


def load_model(folder: Path, dtype: torch.dtype, device: torch.device) -> Any:
    plain_experts = {"experts_implementation": "eager"} if device.type == "cpu" else {}  # for WideProducts
    config, _ = read_config(folder)
    try:
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder, config=config, trust_remote_code=False, dtype=dtype, output_loading_info=True, **plain_experts
        )
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"transformers cannot load {folder}: {first_line(error)}") from None
    if report["missing_keys"]:
        raise InputError(f"the checkpoint {folder} lacks {min(report['missing_keys'])}")
    return _with_exact_logits(model.to(device))


def load_tokenizer(folder: Path) -> Any:
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{folder} has no tokenizer that transformers can load: {first_line(error)}") from None
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # what it builds when the files are missing
        raise InputError(f"{folder} has no tokenizer")
    return tokenizer


def quantized_copy(model: Any, recipe: str) -> Any:
    """It shares all the tensors that stay as they are."""
    shared = {id(tensor): tensor for tensor in itertools.chain(model.parameters(), model.buffers())}
    return quantize_(copy.deepcopy(model, shared), recipe, fuse=False, saveable=False)


def load_candidate(folder: Path, like: Any) -> Any:
    model = from_pretrained(
        folder, model_class=type(like), dtype=like.dtype, device=like.device, fuse=False, saveable=False
    )
    return _with_exact_logits(model)
