"""Writes tests/golden/pickles with the real tools. tests/unit/test_pickle.cpp and test_tensor_files.cpp read them."""

import argparse
import collections
import fractions
import pickle
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

FOLDER = Path(__file__).resolve().parents[1] / "golden" / "pickles"


def python_values():
    raw = bytes(range(256))
    array = np.frombuffer(raw, np.uint8)
    cycle = []
    cycle.append(cycle)
    return {
        "bytes": [raw, raw, bytearray(raw), array, array.copy().reshape(-1, 1)],
        "empty": [b"", bytearray()],
        "flags": [[True, False], (1, 0), np.array([True, False]), [np.True_, np.int32(0)], np.array([1.0, 0.0])],
        "integers": [0, 255, 65535, -1, -(2**31), 2**40, -(2**63), 2**63 - 1],
        "real": -0.15625,
        "text": "a\\u0041\n\u00e9\u4e2d\U0001f600",
        "ordered": collections.OrderedDict(b=1, a=2),
        "others": [2**64, None, {1}, frozenset({2}), fractions.Fraction(1, 3), np.array([1], ">i4"), cycle],
    }


def tensors():
    base = torch.arange(24.0).reshape(2, 3, 4)
    types = ["float32", "float16", "bfloat16", "float64", "int64", "int32", "int16", "int8", "uint8"]
    return {
        **{name: base.to(getattr(torch, name)) for name in types},
        "permuted": base.permute(2, 0, 1),
        "sliced": base[1, 1:, ::2],
        "scalar": torch.tensor(7),
        "empty": torch.zeros(0, 3),
        "complex": torch.zeros(2, dtype=torch.complex64),
    }


def main():
    FOLDER.mkdir(exist_ok=True)
    for protocol in range(6):
        (FOLDER / f"protocol{protocol}.pkl").write_bytes(pickle.dumps(python_values(), protocol))
    layer = torch.nn.Sequential(torch.nn.PReLU(2))
    nested = {"hidden": argparse.Namespace(x=torch.ones(3)), **tensors(), "nested": {3: [layer]}, "epoch": 1}
    torch.save(nested, FOLDER / "zip.pt")
    torch.save(nested, FOLDER / "zip_protocol5.pt", pickle_protocol=5)
    torch.save(nested, FOLDER / "legacy.pt", _use_new_zipfile_serialization=False)
    flat = {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in tensors().items()}
    safetensors.torch.save_file(flat, FOLDER / "flat.safetensors", {"note": "kept"})


if __name__ == "__main__":
    main()
