"""Times one decoding step of a compiled model with Llama3-8B's shapes and random weights, at batch 1 on a GPU.

python examples/decode_llama.py baseline int4wo-128
"""

import argparse
import gc

import torch
import transformers

import nibblebench as nb

PROMPT_TOKENS = 32
WARM_UP_STEPS = 8
TIMED_STEPS = 200
# As mode="reduce-overhead", and independent small kernels, such as those that fill the cache, share a launch.
COMPILE_OPTIONS = {"triton.cudagraphs": True, "combo_kernels": True}
LLAMA3_8B = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}


@torch.no_grad()
def milliseconds_per_token(recipe: str, blocks: int) -> float:
    config = transformers.LlamaConfig(**LLAMA3_8B, num_hidden_layers=blocks)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    nb.torch.quantize_(model, recipe, saveable=False)
    cache = transformers.StaticCache(config, max_cache_len=PROMPT_TOKENS + WARM_UP_STEPS + TIMED_STEPS)

    def next_token(ids: torch.Tensor) -> torch.Tensor:
        return model(ids, past_key_values=cache, logits_to_keep=1).logits.argmax(-1)

    token = next_token(torch.randint(config.vocab_size, (1, PROMPT_TOKENS), device="cuda"))
    step = torch.compile(next_token, fullgraph=True, options=COMPILE_OPTIONS)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for index in range(WARM_UP_STEPS + TIMED_STEPS):
        if index == WARM_UP_STEPS:
            start.record()
        token = step(token).clone()  # the graph's next replay overwrites its output
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / TIMED_STEPS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=["baseline", "int4wo-128"])
    parser.add_argument("--blocks", type=int, default=32)
    options = parser.parse_args()
    for recipe in options.recipes:
        print(f"{recipe}: {milliseconds_per_token(recipe, options.blocks):.2f} ms a token", flush=True)
        torch.compiler.reset()
        gc.collect()


if __name__ == "__main__":
    main()
