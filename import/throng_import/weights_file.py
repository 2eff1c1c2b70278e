"""Reads the state dict in a file of safetensors or torch.save, without running code from it."""

import argparse
import json
import pickle
import re
import shlex
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch

from .messages import InputError, note, refusing, some
from .model import StateDict

USUAL_KEYS = ("state_dict", "model", "model_state_dict", "model_state", "net")
SAFETENSORS_TYPES = {
    **{"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16, "BOOL": torch.bool},
    **{"I64": torch.int64, "I32": torch.int32, "I16": torch.int16, "I8": torch.int8, "U8": torch.uint8},
}


HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
NOTES = "throng"  # the attribute of a state dict in which `throng export` says how it was trained
PICKLE_CURE = "Give a whole safetensors file, or one from torch.save(model.state_dict()): nothing else is unpickled."


class Weights(NamedTuple):
    state: StateDict
    notes: Mapping[str, str]  # empty unless `throng export` wrote the file


def export_cure(path: Path) -> str:
    line = f"throng export --model {shlex.quote(str(path))} --out weights.pt"
    return f"run `{line}`, then give the network's source with --weights weights.pt."


def refuse_other_formats(path: Path) -> None:
    """Files that hold a model, but are neither a source nor a state dict."""
    with path.open("rb") as file:
        start = file.read(len(HDF5_SIGNATURE))
    members: set[str] = set()
    if start.startswith(b"PK"):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            members = {name.partition("/")[2] for name in archive.namelist()}
    if start == HDF5_SIGNATURE:
        raise InputError(f"{path} is an HDF5 file, not a state dict. If it is Throng's checkpoint, {export_cure(path)}")
    if "archive_format" in members:
        raise InputError(
            f"{path} is an exported model already, for `throng`'s --model or backbone.init. To import its weights "
            f"with other options, {export_cure(path)}"
        )
    if "constants.pkl" in members:
        raise InputError(
            f"{path} is TorchScript, not a state dict. Save torch.jit.load(...).state_dict() with torch.save, and "
            "give the network's source with that file as --weights."
        )
    if path.suffix.lower() == ".onnx":
        raise InputError(f"{path} is ONNX, which cannot be imported. Give the PyTorch source and its state dict.")


def read_safetensors(path: Path) -> StateDict:
    """By hand, because a Python with a user's own model may have nothing but PyTorch."""
    content = memoryview(path.read_bytes())
    start = 8 + int.from_bytes(content[:8], "little")
    entries = json.loads(bytes(content[8:start]))
    metadata = entries.pop("__metadata__", None) or {}
    state: StateDict = OrderedDict()
    if {"architecture", "normalisation", "colour_order"} <= metadata.keys():  # other programs write metadata too
        setattr(state, NOTES, metadata)
    for name, entry in entries.items():
        begin, end = entry["data_offsets"]
        values, dtype = bytearray(content[start:][begin:end]), SAFETENSORS_TYPES[entry["dtype"]]
        flat = torch.frombuffer(values, dtype=dtype) if values else torch.empty(0, dtype=dtype)
        state[name] = flat.reshape(entry["shape"])
    return state


def read_pickle(path: Path) -> object:
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):  # in which training scripts save their options
            return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError) as error:
        if "weights_only" not in str(error):
            raise
        # PyTorch's own text advises an argument of torch.load, which the user cannot give here.
        found = re.search(r"GLOBAL ([\w.]+)", str(error))
        fault = f"holds a pickled {found[1]}" if found else "is not what torch.save writes by default"
        raise InputError(f"{path} cannot be read, since it {fault}. {PICKLE_CURE}") from error


def read_object(path: Path) -> object:
    if path.is_dir():
        raise InputError(f"{path} is a folder, and --weights takes a file. If it is Throng's run, {export_cure(path)}")
    if not path.is_file():
        raise InputError(f"{path} is missing. --weights takes a state dict's file.")
    with refusing(f"{path} cannot be read", PICKLE_CURE):
        refuse_other_formats(path)
        with path.open("rb") as file:
            start = file.read(10)
        if start[8:] in (b'{"', b"{}") or path.suffix == ".safetensors":
            return read_safetensors(path)
        return read_pickle(path)


def state_dicts_in(saved: object, key: str = "") -> Iterator[tuple[str, Weights]]:
    """Each dict that holds tensors, with the keys that lead to it, as in "ema.module."."""
    if isinstance(saved, Mapping):
        named = {name: value for name, value in saved.items() if isinstance(name, str)}
        if tensors := {name: value for name, value in named.items() if isinstance(value, torch.Tensor)}:
            yield key, Weights(tensors, getattr(saved, NOTES, {}))
        for name, value in named.items():
            yield from state_dicts_in(value, f"{key}{name}.")


def read_weights(path: Path, prefix: str | None = None) -> Weights:
    weights = dict(state_dicts_in(read_object(path)))
    found = {key: each.state for key, each in weights.items()}
    if not found:
        raise InputError(f"{path} holds no dict of tensors. Save model.state_dict().")
    if prefix is not None:
        every = {key + name: tensor for key, state in found.items() for name, tensor in state.items()}
        start = prefix.removesuffix(".") + "." if prefix else ""
        if chosen := {name.removeprefix(start): tensor for name, tensor in every.items() if name.startswith(start)}:
            holders = (key for key in found if any((key + name).startswith(start) for name in found[key]))
            return Weights(chosen, weights[next(holders)].notes)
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
    return weights[candidates[0]]
