"""Starting Throng and its peers for a benchmark."""

import json
import os
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import ROOT, command
from results import Limit

MIB, GIB = 2**20, 2**30
TIME_LIMIT = ["timeout", "--verbose", "--foreground", "--kill-after=10", "20m"]
CPU = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
HAS_BF16 = "avx512_bf16" in CPU.get("flags", "")


def processor():
    """Its name, and the instructions that decide Throng's methods."""
    names = {"avx2": "AVX2", "avx512f": "AVX-512", "avx512_vnni": "VNNI", "avx512_bf16": "bf16", "amx_bf16": "AMX"}
    found = [name for flag, name in names.items() if flag in CPU.get("flags", "").split()]
    model = f"{CPU.get('model name', platform.machine())} (family {CPU.get('cpu family')}, model {CPU.get('model')})"
    return f"{model}, {len(os.sched_getaffinity(0))} cores, with {', '.join(found) or 'no AVX2'}"


def pinned(count: int, arguments: list) -> list[str]:
    """The command that runs a program with a thread a process on the first `count` cores."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:count]))
    unset = [f"--unset={name}" for name in os.environ if name.startswith("OPENBLAS_")]
    return [*TIME_LIMIT, "env", *unset, "OMP_NUM_THREADS=1", "taskset", "-c", cores, *map(str, arguments)]


def on_cores(count, arguments):
    """The JSON object that a pinned() program prints last."""
    done = subprocess.run(pinned(count, arguments), capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{done.stderr}\nThis failed: {shlex.join(map(str, arguments))}")
    return json.loads(done.stdout.splitlines()[-1])


@contextmanager
def standing_by(arguments: list) -> Iterator[Callable[[], dict]]:
    """A program for in_turn() that is slow to start. It prints a JSON object once ready, and one for each line."""
    with subprocess.Popen(pinned(1, arguments), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def answer() -> dict:
            line = process.stdout.readline()
            return json.loads(line) if line else sys.exit(f"This failed: {shlex.join(map(str, arguments))}")

        def take_turn() -> dict:
            print(file=process.stdin, flush=True)
            return answer()

        answer()
        yield take_turn


def ours(*arguments, ranks=1):
    return on_cores(ranks, command(*arguments, "--json", ranks=ranks))


def peer(name, *arguments, ranks=1):
    """In bf16 where the processor has it. Elsewhere PyTorch imitates bf16, and fp32 is its best."""
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"] if ranks > 1 else []
    precision = ["--precision", "bf16" if HAS_BF16 else "fp32"]
    return on_cores(ranks, [sys.executable, *launcher, ROOT / f"tests/peers/{name}_peer.py", *arguments, *precision])


def in_turn(*programs, rounds=3):
    """Each program's median result. They alternate, so that a shared machine's slow minutes fall on all alike."""
    results = zip(*([program() for program in programs] for _ in range(rounds)), strict=True)
    return [sorted(runs, key=lambda run: run["seconds_per_step"])[rounds // 2] for runs in results]


def python_of(environment):
    """Installs environments/NAME.yml if need be. None if that fails."""
    script = 'root=$0; . "$root/scripts/environment.sh"; environment "$1"'
    done = subprocess.run(["bash", "-c", script, ROOT, environment], stdout=subprocess.PIPE, text=True)
    return Path(done.stdout.strip()) / "bin/python" if done.returncode == 0 else None


def generated(folder, classes, images, size):
    data = folder / f"data-{classes}-{images}-{size}"
    if not data.exists():
        ours("synth", "--classes", classes, "--images", images, "--size", size, "--out", data, ranks=2)
    return data


def job(folder, data, *keys):
    """A deck of the defaults and its overrides, with a new run folder."""
    deck = folder / "deck.toml"
    deck.write_text("[train]\nepochs = 1000\n[checkpoint]\nwrite = 'blocking'\n")
    return [deck, f"data.train={data}", f"output={folder / f'run-{len(list(folder.iterdir()))}'}", *keys]


def product_rate(precision):
    """A program for in_turn(). Its `seconds_per_step` are one core's for 1e9 operations of a large plain product."""
    return lambda: {"seconds_per_step": 1 / ours("bench", "product", "--precision", precision)["gflops"]}


def product_limit(rate, giga_operations):
    """The time of so many operations at the rate that product_rate() measured."""
    seconds = rate["seconds_per_step"]
    return Limit(f"products at {1 / seconds:.0f} GFLOP/s", giga_operations * seconds)
