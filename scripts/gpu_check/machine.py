"""Describes this node as JSON, and fails if it is not one that the bundle, whose bundle.json is given, was made for."""

import json
import os
import platform
import sys
from pathlib import Path
from typing import Any

# What each level of x86-64 adds to the one before, in the words of /proc/cpuinfo.
LEVELS = {
    "x86-64-v2": {"cx16", "popcnt", "sse4_1", "sse4_2", "ssse3"},
    "x86-64-v3": {"abm", "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe"},
    "x86-64-v4": {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"},
}


def describe() -> dict[str, Any]:
    import torch

    lines = [line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines()]
    processor = {key.strip(): value.strip() for key, _, value in lines}
    gpus = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    return {
        "host": platform.node(),
        "kernel": platform.release(),
        "processor": processor.get("model name"),
        "cores": len(os.sched_getaffinity(0)),
        "instructions": sorted(set(processor.get("flags", "").split()) & set().union(*LEVELS.values())),
        "glibc": platform.libc_ver()[1],
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "gpus": [{"name": gpu.name, "sm": 10 * gpu.major + gpu.minor, "bytes": gpu.total_memory} for gpu in gpus],
    }


def mismatches(bundle: dict[str, Any], node: dict[str, Any]) -> list[str]:
    found = []
    if node["torch"] != bundle["torch"]:
        found.append(
            f"the bundle was built against PyTorch {bundle['torch']}, and this is {node['torch']}. "
            "Set THRONG_PYTHON to a Python with that version, or make the bundle again against this one."
        )
    has, needs = ([int(number) for number in each["glibc"].split(".") if number] for each in (node, bundle))
    if has < needs:
        found.append(
            f"the bundle needs glibc {bundle['glibc']}, and this node has {node['glibc'] or 'none'}. "
            "Run it in a newer container, or build Throng here."
        )
    if bundle["march"] in LEVELS:
        needed = set().union(*(added for level, added in LEVELS.items() if level <= bundle["march"]))
        if missing := sorted(needed - set(node["instructions"])):
            found.append(
                f"the bundle was built for {bundle['march']}, and this processor lacks {', '.join(missing)}. "
                "Make it again with a lower --march."
            )
    if bundle["form"] == "cuda" and not node["gpus"]:
        found.append("PyTorch finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES, or make a bundle with --cpu.")
    return found


if __name__ == "__main__":
    this_node = describe()
    print(json.dumps(this_node))
    errors = [f"error: {each}" for each in mismatches(json.loads(Path(sys.argv[1]).read_text()), this_node)]
    sys.exit("\n".join(errors) or 0)
