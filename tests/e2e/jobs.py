"""Training jobs that a test can watch, signal and kill, and what they leave behind."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import h5py
from devices import skip_without_gpus_for
from harness import PATIENCE_S, ROOT, command, throng

DECK = ROOT / "tests/fixtures/small.toml"


def small_data(folder, *options):
    """13 steps an epoch with DECK."""
    throng("synth", "--classes", 41, "--images", 220, "--size", 16, "--out", folder, *options)
    return folder


def write_pair_list(path: Path, faces: Path) -> Path:
    """40 pairs from a folder of at least 40 identities."""
    people = [[image.relative_to(faces) for image in sorted(person.iterdir())] for person in sorted(faces.iterdir())]
    pairs = zip(people[:20], people[20:], strict=False)
    path.write_text("".join(f"{one[0]} {one[1]} 1\n{one[0]} {other[0]} 0\n" for one, other in pairs))
    return path


def training(data, output, *overrides):
    return ["train", DECK, f"data.train={data}", f"output={output}", *overrides]


def metrics(output):
    """The whole lines of metrics.jsonl."""
    path = Path(output) / "metrics.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def heartbeats(output):
    return "".join(path.read_text() for path in output.glob("heartbeats/*"))


def losses(output):
    return [(line["step"], line["loss"]) for line in metrics(output) if line["step"] > 0]


def checkpoints(output):
    return sorted(Path(output).glob("checkpoint-*.h5"))


def newest_step(output):
    return max((int(path.stem.split("-")[1]) for path in checkpoints(output)), default=0)


def arrays(checkpoint, expected="head/centres"):
    """Every array's bytes, by name. The header is left out, since it names the run folder."""
    found = {}

    def keep(name, item):
        if isinstance(item, h5py.Dataset) and name != "header":
            found[name] = item[()].tobytes()

    with h5py.File(checkpoint) as file:
        file.visititems(keep)
    assert expected in found
    return found


def header(checkpoint):
    with h5py.File(checkpoint) as file:
        return json.loads(file["header"][()].tobytes())


def wait_until(condition, every_s=0.01):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(every_s)
    return value


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class Job:
    """`throng ARGS` under mpirun in the background. Leaving the `with` block kills what is left of it."""

    def __init__(self, args, ranks=2):
        skip_without_gpus_for(args[0], ranks)
        self.log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self.launcher = subprocess.Popen(
            ["mpirun", "-n", str(ranks), *command(*args)], stdin=subprocess.DEVNULL, stdout=self.log, stderr=self.log
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.log.close()

    def pids(self):
        """The process of each rank that has started."""
        found = {}
        for children in Path(f"/proc/{self.launcher.pid}/task").glob("*/children"):
            with contextlib.suppress(OSError):
                for pid in children.read_text().split():
                    for entry in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                        if entry.startswith(b"OMPI_COMM_WORLD_RANK="):
                            found[int(entry.split(b"=")[1])] = int(pid)
        return found

    def said(self):
        return os.pread(self.log.fileno(), 1 << 20, 0).decode(errors="replace")

    def wait_until(self, condition, every_s=0.01):
        def holds():
            assert self.launcher.poll() is None, f"the job ended early:\n{self.said()}"
            return condition()

        return wait_until(holds, every_s)

    def send(self, rank, number):
        os.kill(self.pids()[rank], number)

    def status(self):
        return self.launcher.wait(PATIENCE_S)

    def kill(self):
        pids = list(self.pids().values()) if self.launcher.poll() is None else []
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        # With ranks to lose the launcher ends by itself, and tidies their shared memory away.
        if not pids:
            self.launcher.terminate()
        self.status()
        wait_until(lambda: not any(map(is_running, pids)))


def survive_kills(data, folder, moments, chance, way="blocking"):
    """Kills a run at each of `moments`, finishes it, and checks it against an unbroken run.

    A moment is "start" (while starting or resuming), "step" or "checkpoint". `way` is checkpoint.write. Returns how
    many kills left a checkpoint unfinished.
    """
    broken, every = folder / "broken", 5
    keys = [f"checkpoint.every_steps={every}", "checkpoint.keep=1", f"checkpoint.write={way}"]
    # In the background a job may run one interval beyond a checkpoint that has not reached the disk yet.
    may_lose = every * {"blocking": 1, "background": 2}[way]
    unfinished = 0
    for moment in moments:
        saved = newest_step(broken)
        with Job(training(data, broken, *keys)) as job:
            job.wait_until(lambda: len(job.pids()) == 2)
            if moment == "start":
                time.sleep(chance.uniform(0, 1.2))
            else:
                job.wait_until(lambda saved=saved: newest_step(broken) > saved)
                time.sleep(chance.uniform(0, 0.05))
            if moment == "checkpoint":
                job.wait_until(lambda: any(broken.glob("*.h5.partial")), every_s=0.0002)
                time.sleep(chance.uniform(0, 0.002))
            if chance.random() < 0.5:
                job.send(chance.randrange(2), signal.SIGKILL)
                assert job.status() != 0
        unfinished += any(broken.glob("*.h5.partial"))
        assert newest_step(broken) >= max(saved, len(metrics(broken)) - may_lose), "too many steps were lost"
        assert not any(broken.glob("*.damaged"))

    saved = newest_step(broken)
    last = f"train.max_steps={saved + 2 * every}"
    resumed = throng(*training(data, broken, last), ranks=2)
    unbroken = throng(*training(data, folder / "unbroken", last), ranks=2)
    assert resumed["resumed_from"] == saved
    assert arrays(resumed["checkpoint"]) == arrays(unbroken["checkpoint"])
    assert losses(broken) == losses(folder / "unbroken")
    assert not any(broken.glob("*.partial"))
    return unfinished
