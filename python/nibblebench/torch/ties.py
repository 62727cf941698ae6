"""Weights that a config ties, as a head's to the embedding's, where a checkpoint has quantized one of them."""

from collections.abc import Container
from typing import Any


def untie(model: Any, quantized: Container[str]) -> dict[str, str]:
    """A quantized module has a weight of its own. Returns the source of each other weight that was tied to one."""

    def is_own(key: str) -> bool:
        return key.rpartition(".")[0] in quantized

    ties = model.all_tied_weights_keys
    cut = {target: ties.pop(target) for target, source in list(ties.items()) if is_own(target) or is_own(source)}
    if any(map(is_own, cut)):  # or a later tie_weights would undo this
        stated = model.get_expanded_tied_weights_keys()
        model._tied_weights_keys = {target: source for target, source in stated.items() if not is_own(target)}
    return {target: source for target, source in cut.items() if not is_own(target)}


def retie(model: Any, ties: dict[str, str]) -> None:
    for target, source in ties.items():
        owner, _, key = target.rpartition(".")
        setattr(model.get_submodule(owner), key, model.get_parameter(source))
    model.all_tied_weights_keys |= ties
