"""Small transformers models with seeded weights, and their plain references."""

import copy

import pytest
import torch
import transformers

import nibblebench as nb
from nibblebench.torch.sources import Stacked, dense_of, is_linear, text_layers

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]

COMMON = {
    "vocab_size": 96,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "initializer_range": 0.08,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
KINDS = {
    "llama": COMMON,
    "qwen2": COMMON,  # with biases
    "phi3": COMMON,  # fused already
    "gpt2": {"vocab_size": 96, "n_embd": 128, "n_layer": 2, "n_head": 4, "initializer_range": 0.08},
    "mixtral": COMMON | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen2_moe": COMMON
    | {
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 128,
        "shared_expert_intermediate_size": 128,
    },
    "gpt_oss": COMMON | {"num_local_experts": 4, "num_experts_per_tok": 2, "initializer_range": 0.3},  # it clamps
    "llama4_text": COMMON | {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size_mlp": 256},
}


def dtype_on(device):
    return torch.float32 if device == "cpu" else torch.float16


def tiny(kind, device="cpu", seed=0, **changes):
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(kind, **KINDS[kind] | changes)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.3)
    return model.to(device, dtype_on(device)).eval()


@torch.no_grad()
def fake_quantized(model, recipe):
    """A dense copy with the values that the recipe's codes stand for."""
    model = copy.deepcopy(model)
    for _, module in text_layers(model):
        matrices = [dense_of(module)] if is_linear(module) else [m for each in Stacked(module) for m in each.values()]
        for weight, _ in matrices:
            weight.copy_(nb.torch.Weights.quantize(weight, recipe).dequantize())
    return model


def tokens(device="cpu"):
    return torch.randint(3, 96, (2, 9), generator=torch.Generator().manual_seed(1)).to(device)


@torch.no_grad()
def logits(model):
    return model(tokens(model.device)).logits.float().cpu()


def distance(got, wanted):
    return float((got.float().cpu() - wanted.float().cpu()).norm() / wanted.float().norm())


def close_on(device):
    """Of whole models. In 16 bits a rounding may also flip a token's expert."""
    return 1e-4 if device == "cpu" else 5e-2
