"""Checks that includes follow the layer table in docs/architecture.md, and that no two headers define one type."""

import re
import sys
from pathlib import Path

LAYERS = [
    "core",
    "simulator",
    "config",
    "plan",
    "comm",
    "device",
    "kernels",
    "io",
    "formats",
    "data",
    "optim",
    "tower",
    "weights",
    "search",
    "objective",
    "eval",
    "train",
    "run",
    "diagnostics",
    "app",
]

# An outside library, the headers that belong to it (ours that expose it too), and the layers that may include them.
CONFINED = {
    "ICU": (r"unicode/", {"core"}),
    "toml++": (r"toml\+\+/", {"config"}),
    "MPI": (r"mpi\.h$|comm/mpi\.hpp", {"comm", "io"}),
    "NCCL": (r"nccl\.h$", {"comm"}),
    "CUDA": (r"cuda(?!_(bf|fp)16)\w*\.h$", {"comm", "device"}),
    "a CUDA header for 16-bit floats": (r"cuda_(bf|fp)16\.h$", {"kernels"}),
    "a CPU-only method": (r"device/cpu/", {"device"}),
    "Kokkos": (r"Kokkos_|kernels/launch\.hpp", {"kernels"}),
    "LibTorch": (r"(ATen|c10|torch)/|device/aten\.hpp", {"device", "tower"}),
    "HDF5": (r"hdf5\.h$|H5\w+\.h$", {"io"}),
    "libarchive or a codec": (
        r"archive(_entry)?\.h$|(turbo)?jpeg\w*\.h$|png\.h$|webp/|gif_lib\.h$|tiff\w*\.h$|zlib\.h$",
        {"formats"},
    ),
    "Arrow": (r"(arrow|parquet)/", {"formats"}),
    "CLI11": (r"CLI/", {"app"}),
}

# Likewise what lies behind a seam. Other programs' weights are native networks', and diagnostics and benchmarks time
# or check one kind on purpose.
KINDS = {
    "the native tower": (r"tower/native/", {"tower", "weights", "diagnostics"}),
    "the exported tower": (r"tower/exported/", {"tower", "weights"}),
    "the classes objective": (r"objective/classes/", {"objective", "diagnostics", "app"}),
}


def fault(layer: str, header: str) -> str | None:
    """What is wrong with a file of `layer` including `header`."""
    folder = header.split("/")[0]
    if header.startswith("."):
        return "name it from src/"
    if folder in LAYERS and LAYERS.index(folder) > LAYERS.index(layer):
        return f"{layer} may use only the layers above it"
    for library, (pattern, allowed) in (CONFINED | KINDS).items():
        if re.match(pattern, header) and layer not in allowed:
            return f"{library} belongs to {' and '.join(sorted(allowed))}"
    return None


def faults(source: Path) -> list[str]:
    found = []
    for path in sorted(source.rglob("*.[ch]pp")):
        layer = path.relative_to(source).parts[0]
        if layer not in LAYERS:
            found.append(f"{path}: {layer} is not in the layer table")
            continue
        for number, line in enumerate(path.read_text().splitlines(), 1):
            include = re.match(r'\s*#\s*include\s*[<"]([^>"]+)', line)
            if include and (problem := fault(layer, include[1])):
                found.append(f"{path}:{number}: includes {include[1]}, but {problem}")
    return found


def namesakes(source: Path) -> list[str]:
    """A compiler sees them only if one file includes both, and the linker silently mixes up their templates."""
    homes: dict[str, Path] = {}
    found = []
    for path in sorted(source.rglob("*.hpp")):
        namespace = ""
        for line in path.read_text().splitlines():
            if opened := re.match(r"namespace ([\w:]+) \{", line):
                namespace = opened[1]
            elif defined := re.match(r"(?:struct|class|enum class) (\w+)( final)? [:{]", line):
                name = f"{namespace}::{defined[1]}"
                if homes.setdefault(name, path) != path:
                    found.append(f"{path}: defines {name}, and so does {homes[name]}")
    return found


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    sys.exit("\n".join(faults(folder) + namesakes(folder)) or 0)
