"""The steps of one piece of advice: check what can be checked, time, and then measure quality."""

import argparse
import functools
import gc
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import _nibblebench
import torch
import transformers

from nibblebench.advise import models, quality, speed, texts
from nibblebench.advise.choice import BASELINE, Scheme, Speed, Verdict
from nibblebench.errors import InputError, printable
from nibblebench.torch import native
from nibblebench.torch.pretrained import find_folder, read_config

_START = time.monotonic()


def progress(step: str) -> None:
    print(f"advise: {time.monotonic() - _START:3.0f} s  {printable(step)}", file=sys.stderr, flush=True)


def device_of(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if _nibblebench.has_cuda and torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"PyTorch sees no GPU {name}")
    return torch.empty(0, device=device).device


def check_models(options: argparse.Namespace, device: torch.device) -> tuple[torch.dtype, int]:
    """From the configs alone, before any weights are downloaded. Returns the dtype and the longest window."""
    config, _ = read_config(find_folder(options.model, weights=False))
    if models.is_quantized(config):
        raise InputError(f"{options.model} is already quantized: name the original, and give this one as a --candidate")
    shapes = models.shapes_of(config)
    for candidate in options.candidate:
        other, _ = read_config(find_folder(candidate, weights=False))
        if other.model_type != config.model_type or models.shapes_of(other) != shapes:
            raise InputError(f"the candidate {candidate} is not a checkpoint of {options.model}: their layers differ")
    dtype = native.LAYER_DTYPES[options.dtype or ("f16" if config.dtype == torch.float16 else "bf16")]
    window = min(options.max_tokens, models.context_of(config) or options.max_tokens)
    longest = window if options.text else min(window, texts.SAMPLE_LENGTH)
    models.require_memory(config, dtype, device, longest, bool(options.candidate))
    return dtype, window


def time_schemes(
    folder: Path, recipes: list[str], candidates: dict[str, Path], tokens: list[int], flags: list[str]
) -> speed.Timings:
    progress(f"timing the linear layers under {', '.join(recipes) or BASELINE}")
    # The program gives totals only for a race.
    timings = speed.time_model(folder, tokens, [*flags, f"--recipe={','.join(recipes) or 'int8wo'}"])
    if BASELINE not in timings.speeds:
        raise InputError(f"the unquantized model has no total time. {' '.join(timings.notes)}")
    for name, candidate in candidates.items():
        progress(f"timing {name}")
        own = speed.time_model(candidate, tokens, flags)
        stored: list[Speed] = [each for scheme, each in own.speeds.items() if "as quantized" in scheme]
        if not stored and not own.notes:
            raise InputError(f"the candidate {name} is not quantized in a form that the benchmark reads")
        if stored:
            timings.speeds[name] = stored[0]
        timings.notes.extend(f"{name}: {note}" for note in own.notes)
    return timings


def study(options: argparse.Namespace) -> Verdict:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    recipes = list(dict.fromkeys(_nibblebench.Recipe(text, "none").name for text in options.recipe))
    recipes = [recipe for recipe in recipes if recipe != BASELINE]
    text = options.text and texts.read_text(options.text, options.max_tokens)
    device = device_of(options.device)
    dtype, window = check_models(options, device)

    progress(f"getting {options.model}")
    folder = find_folder(options.model)
    tokenizer = models.load_tokenizer(folder)
    windows = text and texts.windows_of(text, tokenizer, options.max_tokens, window)
    candidates = {
        f"./{name}" if name in (BASELINE, *recipes) else name: find_folder(name) for name in options.candidate
    }
    flags = [f"--device={device}", f"--dtype={native.dtype_name(dtype)}"]
    timings = time_schemes(folder, recipes, candidates, options.tokens, flags)

    progress("loading the model")
    model = models.load_model(folder, dtype, device)
    if not windows:
        progress("drawing samples from it")
        with models.WideProducts():
            windows = texts.samples_of(model, tokenizer, options.max_tokens, window)
    makers: dict[str, Callable[[], Any]] = {BASELINE: lambda: model}
    makers |= {recipe: functools.partial(models.quantized_copy, model, recipe) for recipe in recipes}
    makers |= {name: functools.partial(models.load_candidate, path, model) for name, path in candidates.items()}
    schemes, notes = [], []
    for number, (name, make) in enumerate(makers.items(), 1):
        progress(f"measuring {name} ({number} of {len(makers)})")
        try:
            schemes.append(Scheme(name, quality.measure(model, make(), windows), timings.speeds.get(name)))
        except native.InputError as error:
            notes.append(f"The model cannot take {name}: {error}.")
        gc.collect()  # a model has cycles, and the next needs its memory
    if len(schemes) == 1 and notes:
        raise InputError(" ".join(notes))
    notes += [
        f"{each.name} has other norms or embeddings, so its layers cannot be compared one by one."
        for each in schemes
        if each.name in candidates and not each.quality.worst_layers
    ]
    source = options.text.name if text else "seeded samples from the model itself"
    about = f"{sum(map(len, windows))} tokens of {source}"
    return Verdict(
        options.model, timings.device, native.dtype_name(dtype), about, options.max_kl, schemes, notes + timings.notes
    )
