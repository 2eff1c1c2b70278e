"""Packs a finished build as a bundle. scripts/bundle.sh runs it, in the build's environment."""

import argparse
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LIMIT_BYTES = 50 * 2**20
TESTS = ("kernel_tests", "unit_tests", "mpi_tests")
MPI_PROGRAMS = ("mpirun", "prterun", "prted")
MPI_FILES = (
    "etc/openmpi-mca-params.conf",
    "etc/prte-default-hostfile",
    "lib/pmix",
    "share/openmpi",
    "share/pmix",
    "share/prte",
)
# glibc's libraries and the NVIDIA driver's belong to the node.
OF_THE_NODE = re.compile(r"(ld-linux[-\w]*|lib(c|m|mvec|dl|rt|pthread|resolv|util|anl|cuda))\.so\.\d+")


class BundleError(Exception):
    pass


def output(*command: object) -> str:
    done = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"}
    )
    if done.returncode != 0:
        raise BundleError(f"{command[0]} failed on {command[-1]}: {done.stderr.strip()}")
    return done.stdout


def is_elf(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(4) == b"\x7fELF"


def libraries_of(programs: Sequence[Path], provided: Collection[str], first: Sequence[Path]) -> dict[str, Path]:
    """What the programs load, by name, less the node's and the `provided`. It looks in `first`, then in run paths."""
    found: dict[str, Path] = {}
    pending = [(program, list(first)) for program in programs]
    while pending:
        file, folders = pending.pop()
        section = output("readelf", "--dynamic", file)
        for run_path in re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", section):
            folders = folders + [
                Path(each.replace("$ORIGIN", str(file.parent))) for each in run_path.split(":") if each
            ]
        for name in re.findall(r"\(NEEDED\).*\[(.*)\]", section):
            if name in found or name in provided or OF_THE_NODE.fullmatch(name):
                continue
            library = next((folder / name for folder in folders if (folder / name).exists()), None)
            if library is None:
                raise BundleError(f"{file} needs {name}, which is in none of {', '.join(map(str, folders))}.")
            found[name] = library
            pending.append((library, folders))
    return found


def glibc_needed(files: Sequence[Path]) -> str:
    versions = re.findall(r"Name: GLIBC_([\d.]+)", output("readelf", "--version-info", *files))
    return str(max(versions, key=lambda version: [int(number) for number in version.split(".")]))


def commit() -> str | None:
    try:
        return output("git", "-C", ROOT, "describe", "--always", "--dirty").strip()
    except (BundleError, OSError):  # an unpacked release
        return None


def add_programs(options: argparse.Namespace, bundle: Path) -> list[Path]:
    """Installs the programs with their libraries, and returns all those files."""
    output("cmake", "--install", options.build, "--prefix", bundle)
    (bundle / "bin/throng-report").unlink()  # which needs matplotlib
    (bundle / "lib/libthrong_parquet.so").unlink(missing_ok=True)  # and this needs Arrow, which is too large
    originals = [file for file in (options.build / "bin").glob("throng*") if is_elf(file)]
    originals += [options.build / "tests" / name for name in TESTS]
    originals += [options.libraries / "bin" / name for name in MPI_PROGRAMS]
    of_pytorch = {file.name for place in ("lib", "../nvidia/*/lib") for file in options.torch.glob(f"{place}/*")}
    libraries = libraries_of(originals, of_pytorch, [options.libraries / "lib"])
    (bundle / "lib").mkdir(exist_ok=True)
    programs = [Path(shutil.copy(file, bundle / "bin")) for file in originals]
    files = programs + [Path(shutil.copy(file, bundle / "lib" / name)) for name, file in libraries.items()]
    output("strip", "--strip-debug", *(file for file in files if ".debug_info" in output("readelf", "-SW", file)))
    # Unlike a RUNPATH, an RPATH comes before LD_LIBRARY_PATH and serves the libraries too, so the node's never win.
    output(options.patchelf, "--force-rpath", "--set-rpath", "$ORIGIN/../lib", *programs)
    return files


def add(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__", "run.sh"))
    else:
        shutil.copy(source, target)


def fill(options: argparse.Namespace, bundle: Path) -> None:
    files = add_programs(options, bundle)
    for name in MPI_FILES:
        add(options.libraries / name, bundle / name)
    for name in "tests/fixtures", "tests/golden", "tests/peers":
        add(ROOT / name, bundle / "share/throng" / name)
    add(ROOT / "scripts/gpu_check", bundle / "gpu_check")
    add(ROOT / "scripts/gpu_check/run.sh", bundle / "run")
    description = {
        "form": options.form,
        "commit": commit(),
        "torch": runpy.run_path(str(options.torch / "version.py"))["__version__"],
        "glibc": glibc_needed(files),
        "march": options.march,
    }
    (bundle / "bundle.json").write_text(json.dumps(description, indent=1) + "\n")


def require_start(bundle: Path, python: str) -> None:
    """With an empty environment. A CUDA build starts without a driver too."""
    environment = {"PATH": os.defpath, "THRONG_PYTHON": python}
    done = subprocess.run([bundle / "run", "exec", "throng", "home"], capture_output=True, text=True, env=environment)
    if done.returncode != 0:
        raise BundleError(f"the bundle's throng does not start:\n{done.stderr.strip()}")


def archive(bundle: Path, out: Path, limit_bytes: int = LIMIT_BYTES) -> int:
    """Writes `out` and returns its size, unless that would reach the limit."""

    def owned_by_whoever_unpacks(member: tarfile.TarInfo) -> tarfile.TarInfo:
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    partial = out.with_name(f"{out.name}.partial")
    with tarfile.open(partial, "w:xz") as tar:
        tar.add(bundle, bundle.name, filter=owned_by_whoever_unpacks)
    size = partial.stat().st_size
    if size >= limit_bytes:
        partial.unlink()
        largest = sorted(bundle.rglob("*"), key=lambda file: -file.stat().st_size)[:5]
        listed = ", ".join(f"{file.relative_to(bundle)} ({file.stat().st_size / 2**20:.1f} MiB)" for file in largest)
        raise BundleError(
            f"the bundle would take {size / 2**20:.1f} MiB, and must stay under {limit_bytes / 2**20:g}. Its largest "
            f"files are {listed}. Use a Kokkos that was built without debugging information."
        )
    partial.replace(out)
    return size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "build", "torch", "libraries", "patchelf", "out":
        parser.add_argument(f"--{name}", type=Path, required=True)
    for name in "form", "march", "python":
        parser.add_argument(f"--{name}", required=True)
    options = parser.parse_args()
    options.out.unlink(missing_ok=True)  # or an old bundle could be taken for this one
    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(folder) / "throng-bundle"
        try:
            fill(options, bundle)
            require_start(bundle, options.python)
            size = archive(bundle, options.out)
        except BundleError as error:
            sys.exit(f"error: {error}")
    print(
        f"{options.out}: {size / 2**20:.1f} MiB. On the node:\n  tar xf {options.out.name} && throng-bundle/run check"
    )


if __name__ == "__main__":
    main()
