"""Loads --weights into the model, strictly."""

import argparse
from collections import Counter
from contextlib import suppress
from pathlib import Path

import torch

from .messages import InputError, note, refusing, some, warn
from .model import Model, StateDict
from .weights_file import read_weights

PROJECTION = "throng_projection"
WRAPPERS = ("module", "_orig_mod", "model")  # of DistributedDataParallel, torch.compile and Lightning


def without_shared_prefix(state: StateDict, wanted: StateDict) -> StateDict:
    """Strips as much of the prefix that all names share as makes most of them fit."""
    readings = [("", state)]
    while len(heads := {name.partition(".")[0] for name in state}) == 1 and all("." in name for name in state):
        state = {name.partition(".")[2]: tensor for name, tensor in state.items()}
        readings.append((f"{readings[-1][0]}{heads.pop()}.", state))

    def fit(reading: tuple[str, StateDict]) -> tuple[int, int]:
        parts = reading[0].split(".")[:-1]
        return len(reading[1].keys() & wanted.keys()), len(parts) if set(parts) <= set(WRAPPERS) else -1

    prefix, state = max(readings, key=fit)
    if prefix:
        note(f"weights: without the prefix {prefix} (--weights-prefix)")
    return state


def is_dropped(name: str, model: Model) -> bool:
    return any(name == part or name.startswith(f"{part}.") for part in model.dropped)


def misfits(state: StateDict, wanted: StateDict, model: Model) -> list[str]:
    # safetensors keeps one name of a tied weight, and old files have no count of batches.
    given = {id(wanted[name]) for name in state.keys() & wanted.keys()}
    missing = [name for name in wanted if id(wanted[name]) not in given and not name.endswith("num_batches_tracked")]
    unexpected = [name for name in state if name not in wanted and not is_dropped(name, model)]
    reshaped = [
        f"{name} as {list(state[name].shape)} for {list(tensor.shape)}"
        for name, tensor in wanted.items()
        if name in state and state[name].shape != tensor.shape and not state[name].numel() == tensor.numel() == 1
    ]
    found = ("lacks {}", missing), ("has {}, which the model lacks", unexpected), ("has {}", reshaped)
    return [wording.format(some(names)) for wording, names in found if names]


def cure_for(state: StateDict, wanted: StateDict) -> str:
    first = next(iter(wanted), "")
    prefixes = Counter(name.removesuffix(f".{first}") for name in state if name.endswith(f".{first}"))
    if prefixes and first not in state:
        return f"To take only the entries under {some(prefixes)}, end --weights-prefix with that."
    return "Give the source, --size and --arg that the weights were trained with."


def load_weights(model: Model, state: StateDict, path: Path) -> None:
    wanted = model.module.state_dict(keep_vars=True)
    state = {name: tensor for name, tensor in state.items() if not name.startswith(f"{PROJECTION}.")}
    state = without_shared_prefix(state, wanted)
    problems = misfits(state, wanted, model)
    if problems and model.convert:
        with suppress(Exception):  # a converter may fail in any way on another model's weights; `problems` says more
            converted = model.convert(dict(state))
            remaining = misfits(converted, wanted, model)
            if len("".join(remaining)) < len("".join(problems)):
                state, problems = converted, remaining
                note("weights: converted as the model's library does, in names or in positions")
    if problems:
        raise InputError(f"{path} does not fit {model.name}. It {'; it '.join(problems)}. {cure_for(state, wanted)}")
    if left_out := [name for name in state if name not in wanted]:
        note(f"weights: without {some(left_out)}, of what was dropped")
    with refusing(f"{path} cannot be loaded into {model.name}", "Give plain, dense tensors."):
        fitting = {name: state[name].reshape(wanted[name].shape) for name in state if name in wanted}
        model.module.load_state_dict(fitting, strict=False)


def saved_projection(path: Path, state: StateDict) -> tuple[StateDict, Path]:
    """The projection that goes with the weights, which may be empty, and the file that holds it."""
    within = {name.removeprefix(f"{PROJECTION}."): state[name] for name in state if name.startswith(f"{PROJECTION}.")}
    if not within:
        for suffix in path.suffix, ".safetensors", ".pt":
            if (sibling := path.with_suffix(f".projection{suffix}")).is_file():
                return read_weights(sibling).state, sibling
    return within, path


def make_projection(width: int, options: argparse.Namespace, state: StateDict | None) -> torch.nn.Linear | None:
    saved, path = saved_projection(options.weights, state) if state else ({}, None)
    if not options.projection:
        if "weight" in saved:
            warn(f"{path} holds a projection, which is left out. To keep it, pass --projection {len(saved['weight'])}.")
        return None
    torch.manual_seed(options.seed)
    projection = torch.nn.Linear(width, options.projection, bias="bias" in saved)
    if saved:
        shapes = {name: list(tensor.shape) for name, tensor in saved.items()}
        if shapes != {name: list(tensor.shape) for name, tensor in projection.state_dict().items()}:
            raise InputError(
                f"{path} holds {shapes}, which is no projection from {width} to {options.projection}. Give the "
                "--projection that it was trained with, or move that file away to start a new one."
            )
        projection.load_state_dict(saved)
    origin = f"from {path}" if saved else f"random, with seed {options.seed} (--seed)"
    note(f"projection: {width} to {options.projection}, {origin}")
    return projection
