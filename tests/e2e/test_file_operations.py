"""What each rank does to files, as tests/support/file_spy.cpp logs it: no more than its share of the work needs."""

import json
import os
import re
import shutil
import signal
import subprocess
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pytest
from harness import PATIENCE_S, built, command, refused
from jobs import Job, heartbeats, metrics, training

SHARDS = 1200
IMAGES_IN_SHARD = 4
RANKS = 4


class Event(NamedTuple):
    rank: int
    kind: str
    name: str


def write_shards(folder: Path, shards: int, images: int, image_bytes: int) -> Path:
    subprocess.run([built("sharding_program"), folder, *map(str, [shards, images, image_bytes, 41])], check=True)
    return folder


@pytest.fixture(scope="module")
def many_shards(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return write_shards(tmp_path_factory.mktemp("operations") / "data", SHARDS, IMAGES_IN_SHARD, image_bytes=800)


def spy_variables(folder: Path, log: Path) -> dict[str, str]:
    return {"LD_PRELOAD": str(built("libfile_spy.so")), "SPY_FOLDER": str(folder), "SPY_LOG": str(log)}


def events_in(log: Path) -> list[Event]:
    rows = (line.split("\t") for line in log.read_text().splitlines())
    return [Event(int(rank), kind, Path(path).name) for rank, kind, path in rows]


def with_read_only(folder: Path) -> list[str]:
    """The start of a command line that runs the rest with `folder` read-only. Permissions would not stop root."""
    mount = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && test ! -w "$0" && exec "$@"'
    as_root = ["env", "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"]
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(folder), *as_root]
    # Where this user cannot mount, the spy still sees every attempt to write.
    return prefix if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0 else []


def watched(data: Path, scratch: Path, *args: object, **variables: str) -> tuple[dict, list[Event]]:
    """Runs `throng ARGS` with `data` read-only. Returns its result, and what it did there and in `scratch`."""
    log = scratch / "spy.log"
    log.unlink(missing_ok=True)
    done = subprocess.run(
        [*with_read_only(data), *command(*args, "--json", ranks=RANKS)],
        env={**os.environ, **spy_variables(Path(os.path.commonpath([data, scratch])), log), **variables},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), events_in(log)


def count(events: list[Event], kind: str, pattern: str) -> Counter[int]:
    """By rank."""
    return Counter(event.rank for event in events if event.kind == kind and re.fullmatch(pattern, event.name))


def assert_shards_were_shared(events: list[Event], passes: float) -> None:
    opens = count(events, "open", r"shard-\d+\.h5")
    assert len(opens) == RANKS
    assert max(opens.values()) <= passes * SHARDS / RANKS + 1
    assert not count(events, "write", r"shard-.*|dataset\.h5.*")
    assert set(count(events, "open", r"dataset\.h5")) == {0}


def test_an_epoch_opens_each_shard_on_one_rank_and_writes_nothing_beside_it(many_shards: Path, tmp_path: Path) -> None:
    epoch = ["--batch", 240, "--steps", SHARDS * IMAGES_IN_SHARD // 240, "data.size=16", "data.window=128KiB"]
    result, events = watched(many_shards, tmp_path, "bench", "loader", "--data", many_shards, *epoch)
    assert result["collective"]
    assert len({event.name for event in events if event.name.startswith("shard-")}) == SHARDS
    assert_shards_were_shared(events, passes=1.1)  # the loader has read a batch ahead


def test_a_short_run_opens_only_the_shards_that_it_needs(many_shards: Path, tmp_path: Path) -> None:
    run = tmp_path / "run"
    _, events = watched(many_shards, tmp_path, *training(many_shards, run, "train.max_steps=5"))
    assert_shards_were_shared(events, passes=0.03)
    beside_checkpoint = {event.name for event in events if event.kind == "write" and "checkpoint-" in event.name}
    assert beside_checkpoint
    assert all(re.fullmatch(r"checkpoint-\d+\.h5(\.partial)?", name) for name in beside_checkpoint), beside_checkpoint
    assert set(count(events, "write", r"\.probe-.*")) == {0}, "one rank a node tries the run folder"

    _, events = watched(many_shards, tmp_path, "embed", "--model", run, "--data", many_shards, "--out", run / "e.npy")
    assert_shards_were_shared(events, passes=1)


def test_inspect_shares_the_shards_out(many_shards: Path, tmp_path: Path) -> None:
    result, events = watched(many_shards, tmp_path, "inspect", many_shards)
    assert result["shards"] == SHARDS
    assert_shards_were_shared(events, passes=1)


def test_a_lost_shard_among_many_is_named_before_any_step(many_shards: Path, tmp_path: Path) -> None:
    data = shutil.copytree(many_shards, tmp_path / "data", copy_function=os.link)
    (data / "shard-01111.h5").unlink()
    said = refused(*training(data, tmp_path / "run"), ranks=RANKS)
    assert "shard-01111.h5, with images 4444 to 4447, cannot be read: it is missing" in said
    assert not metrics(tmp_path / "run")


def test_one_rank_of_a_team_reads_a_shards_metadata(tmp_path: Path) -> None:
    data = write_shards(tmp_path / "data", shards=2, images=48, image_bytes=192 << 10)  # of 9 MiB, for teams of two
    bench = ["bench", "loader", "--data", data, "--batch", 8, "--steps", 1, "data.size=16"]
    _, events = watched(data, tmp_path, *bench)
    assert set(count(events, "open", r"shard-\d+\.h5")) == {0, 1, 2, 3}
    assert set(count(events, "superblock", r"shard-\d+\.h5")) == {0, 2}

    # A user's own choice stands. This one also shows that the spy sees what Open MPI would write.
    _, events = watched(data, tmp_path, *bench, OMPI_MCA_sharedfp="sm,lockedfile")
    assert len(count(events, "write", r"shard-\d+\.h5\.locktest.*")) == RANKS


def test_one_rank_reads_the_heartbeats_when_rank_0_freezes(
    many_shards: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    run, log, other_nodes = tmp_path / "run", tmp_path / "spy.log", 50
    for name, value in spy_variables(run / "heartbeats" / "node-elsewhere", log).items():
        monkeypatch.setenv(name, value)
    with Job(training(many_shards, run, "watchdog.timeout_s=4", "watchdog.slow_factor=100"), ranks=RANKS) as job:
        job.wait_until(lambda: re.findall(r"^rank 0 .* step [1-9]\d", heartbeats(run), re.MULTILINE))
        for node in range(other_nodes):
            (run / "heartbeats" / f"node-elsewhere-{node}").touch()
        job.send(0, signal.SIGSTOP)
        assert job.status() == 1
        assert len(re.findall(r"error: rank 0 \(.+\), step \d+, [\w-]+: stopped responding", job.said())) == 1, (
            job.said()
        )
    assert list(count(events_in(log), "open", ".*").values()) == [2 * other_nodes]
