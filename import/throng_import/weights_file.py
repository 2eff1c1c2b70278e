"""Reads the state dict in a file of safetensors or torch.save, without running code from it."""

import argparse
import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch

from .messages import InputError, note, refusing, some
from .model import StateDict

USUAL_KEYS = ("state_dict", "model", "model_state_dict", "model_state", "net")
SAFETENSORS_TYPES = {
    **{"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16, "BOOL": torch.bool},
    **{"I64": torch.int64, "I32": torch.int32, "I16": torch.int16, "I8": torch.int8, "U8": torch.uint8},
}


def read_safetensors(path: Path) -> StateDict:
    """By hand, because a Python with a user's own model may have nothing but PyTorch."""
    content = memoryview(path.read_bytes())
    start = 8 + int.from_bytes(content[:8], "little")
    entries = json.loads(bytes(content[8:start]))
    entries.pop("__metadata__", None)
    state = {}
    for name, entry in entries.items():
        begin, end = entry["data_offsets"]
        values, dtype = bytearray(content[start:][begin:end]), SAFETENSORS_TYPES[entry["dtype"]]
        flat = torch.frombuffer(values, dtype=dtype) if values else torch.empty(0, dtype=dtype)
        state[name] = flat.reshape(entry["shape"])
    return state


def read_object(path: Path) -> object:
    cure = "Give a whole safetensors file, or one from torch.save(model.state_dict()): nothing else is unpickled."
    if not path.is_file():
        raise InputError(
            f"{path} is {'a folder' if path.is_dir() else 'missing'}. --weights takes a state dict's file."
        )
    with refusing(f"{path} cannot be read", cure):
        with path.open("rb") as file:
            start = file.read(10)
        if start[8:] in (b'{"', b"{}") or path.suffix == ".safetensors":
            return read_safetensors(path)
        with torch.serialization.safe_globals([argparse.Namespace]):  # in which training scripts save their options
            return torch.load(path, map_location="cpu", weights_only=True)


def state_dicts_in(saved: object, key: str = "") -> Iterator[tuple[str, StateDict]]:
    """Each dict that holds tensors, with the keys that lead to it, as in "ema.module."."""
    if isinstance(saved, Mapping):
        named = {name: value for name, value in saved.items() if isinstance(name, str)}
        if tensors := {name: value for name, value in named.items() if isinstance(value, torch.Tensor)}:
            yield key, tensors
        for name, value in named.items():
            yield from state_dicts_in(value, f"{key}{name}.")


def read_state_dict(path: Path, prefix: str | None = None) -> StateDict:
    found = dict(state_dicts_in(read_object(path)))
    if not found:
        raise InputError(f"{path} holds no dict of tensors. Save model.state_dict().")
    if prefix is not None:
        every = {key + name: tensor for key, state in found.items() for name, tensor in state.items()}
        start = prefix.removesuffix(".") + "." if prefix else ""
        if chosen := {name.removeprefix(start): tensor for name, tensor in every.items() if name.startswith(start)}:
            return chosen
        raise InputError(f"{path} has no entry under --weights-prefix {prefix}. It has {some(every)}.")

    most = max(map(len, found.values()))
    candidates = [f"{key}." for key in USUAL_KEYS if f"{key}." in found][:1]
    candidates = candidates or [key for key, state in found.items() if len(state) == most]
    if len(candidates) > 1:
        keys = some(key.removesuffix(".") for key in candidates)
        raise InputError(f"{path} holds several state dicts: {keys}. Choose one with --weights-prefix.")
    if key := candidates[0].removesuffix("."):
        others = [other.removesuffix(".") for other in found if other not in ("", candidates[0])]
        note(f"weights: those under {key}{f', not under {some(others)}' if others else ''} (--weights-prefix)")
    return found[candidates[0]]
