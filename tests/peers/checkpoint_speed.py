"""Saves and restores WebFace42M's head on two ranks, and compares that with dd on the same disk.

./run exec python tests/peers/checkpoint_speed.py SCRATCH_FOLDER

It needs 10 GiB of memory and 9 GiB of disk. Extra memory is the most that a rank's resident size rises during the save
over what it was at the last step, and how far a rank that restores peaks above its arrays and a run with 64 classes.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

MIB = 1 << 20
DECK = Path(__file__).resolve().parents[1] / "fixtures/small.toml"


def memory_mib(pid, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def train(arguments, saving=None):
    """The result, the log, and each rank's last resident size in MiB before `saving` appeared and its largest after."""
    command = ["mpirun", "-n", "2", "throng", "train", str(DECK), *arguments, "--json"]
    job = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    before, during = {}, {}
    while job.poll() is None and saving is not None:
        try:
            for pid in Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split():
                size = memory_mib(pid, "VmRSS")
                if saving.exists():
                    during[pid] = max(during.get(pid, 0), size)
                elif not during:
                    before[pid] = size
        except (OSError, TypeError):
            pass  # a rank has just ended
        time.sleep(0.02)
    out, log = job.communicate()
    assert job.returncode == 0, log
    return json.loads(out), log, [during[pid] - before[pid] for pid in during]


def evict(path):
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def dd_seconds(*arguments):
    start = time.perf_counter()
    subprocess.run(["dd", "bs=32M", "status=none", *arguments], check=True)
    return time.perf_counter() - start


def measure(folder, classes):
    data, output = folder / "data", folder / "run"
    synth = ["throng", "synth", "--classes", str(classes), "--images", "64", "--size", "16", "--out", data]
    subprocess.run(synth, check=True, capture_output=True)
    deck = [
        f"data.train={data}",
        f"output={output}",
        "backbone.embedding=512",
        "head.sample_rate=0.001",
        "train.max_steps=3",
    ]
    saved, _, save_extra = train(deck, saving=output / "checkpoint-00000003.h5.partial")
    checkpoint, mib = saved["checkpoint"], saved["checkpoint_bytes"] / MIB

    evict(checkpoint)
    restored, log, _ = train(deck)
    restore_s = float(re.search(r"Resumed from .* in ([\d.]+) s", log)[1])
    state_mib = classes * (2 * 512 + 1) * 4 / 2 / MIB
    # A run with next to no head shows what a rank needs anyway.
    subprocess.run([*synth[:3], "64", *synth[4:-1], folder / "few"], check=True, capture_output=True)
    few = [*deck, f"data.train={folder / 'few'}", f"output={folder / 'small'}"]
    train(few)
    base_mib = min(train(few)[0]["peak_bytes"]) / MIB
    restore_extra = max(restored["peak_bytes"]) / MIB - state_mib - base_mib

    evict(checkpoint)
    read_s = dd_seconds(f"if={checkpoint}", "of=/dev/null")
    os.remove(checkpoint)
    write_s = dd_seconds(
        "if=/dev/zero", f"of={folder / 'plain'}", f"count={int(mib)}M", "iflag=count_bytes", "conv=fsync"
    )
    print(f"checkpoint: {mib / 1024:.2f} GiB")
    for what, ours_s, plain_s, extra in [
        ("save", saved["checkpoint_seconds"], write_s, max(save_extra)),
        ("restore", restore_s, read_s, restore_extra),
    ]:
        rates = f"{mib / ours_s:.0f} MiB/s against dd's {mib / plain_s:.0f} ({plain_s / ours_s:.0%})"
        print(f"{what}: {ours_s:.1f} s, {rates}, {extra:.0f} MiB extra a rank")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("scratch")
parser.add_argument("--classes", type=int, default=2059906)
options = parser.parse_args()
with tempfile.TemporaryDirectory(dir=options.scratch) as name:
    measure(Path(name), options.classes)
