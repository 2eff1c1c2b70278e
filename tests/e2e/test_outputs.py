"""No command loses a file: not its input, not another job's output, and not someone else's."""

import errno
import json
import shutil
import subprocess

import h5py
import numpy as np
import pytest
import xxhash
from harness import PATIENCE_S, ROOT, command, faults, refused, throng
from jobs import training, wait_until
from pictures import picture, write_files

RELEASED = ROOT / "tests/fixtures/version-1"
EMBED = ["embed", "--model", "run", "--data", "data", "--out"]


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "work")


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_force_replaces_no_input_checkpoint_or_shard(folder):
    throng("export", "--model", "run", "--out", "model.pt", cwd=folder)
    throng(*EMBED, "e.h5", cwd=folder)
    checkpoint, shard = next(folder.glob("run/checkpoint-*.h5")), next(folder.glob("data/shard-*.h5"))
    shutil.copy(checkpoint, folder / "kept.h5")
    before = snapshot(folder)
    for args in (
        [*EMBED, checkpoint],
        [*EMBED, shard],
        [*EMBED, "run/checkpoint-00099999.h5"],
        ["export", "--model", "run", "--data", "data", "--centres", "data/dataset.h5"],
        ["export", "--model", "model.pt", "--out", "./run/../model.pt"],
        ["retrieve", "--queries", "e.h5:embeddings", "--out", "e.h5"],
        ["retrieve", "--queries", "e.h5", "--out", "kept.h5"],
    ):
        assert "Choose another name" in refused(*args, "--force", cwd=folder)
    assert snapshot(folder) == before


def test_other_peoples_files_stay(folder):
    theirs = {
        "e.npy.partial/notes": b"1",
        "data/shard-plan.h5": b"2",
        "data/skipped.txt": b"3",
        "new/summary.json": b"4",
    }
    write_files(folder, {**theirs, "images/a/1.jpg": picture(1)})
    assert "summary.json" in refused(*training("data", "new", "train.max_steps=1"), cwd=folder)
    throng(*EMBED, "e.npy", cwd=folder)
    throng("pack", "images", "--out", "data", "--force", cwd=folder)
    assert throng("inspect", "data", "--verify", cwd=folder)["images"] == 1
    assert {name: (folder / name).read_bytes() for name in theirs} == theirs


def test_a_second_job_on_one_output_is_refused(folder, monkeypatch):
    gate = folder / "gate"
    gate.touch()
    with monkeypatch.context() as patch:
        for name, value in faults(call="fsync", file="/e.npy", **{"while": gate}).items():
            patch.setenv(name, value)
        first = subprocess.Popen(command(*EMBED, "e.npy"), cwd=folder)
    try:
        wait_until((folder / "e.npy.throng-partial/e.npy").exists)
        assert "the output e.npy is in use" in refused(*EMBED, "e.npy", "--flip", "--force", cwd=folder)
    finally:
        gate.unlink()
        assert first.wait(PATIENCE_S) == 0
    throng(*EMBED, "alone.npy", cwd=folder)
    np.testing.assert_array_equal(np.load(folder / "e.npy"), np.load(folder / "alone.npy"))
    assert not list(folder.glob("*partial"))


@pytest.mark.parametrize(
    ("args", "call"),
    [
        ([*EMBED, "out.h5"], "pwrite"),
        ([*EMBED, "out.npy"], "fsync"),
        (["export", "--model", "run", "--data", "data", "--centres", "out.h5"], "pwrite"),
    ],
)
def test_a_full_disk_is_named_and_the_old_file_stays(args, call, folder):
    (folder / args[-1]).write_text("old")
    before = snapshot(folder)
    full = faults(call=call, file=args[-1], errno=errno.ENOSPC)
    assert "The disk or your quota is full" in refused(*args, "--force", status=1, cwd=folder, env=full)
    assert snapshot(folder) == before


def test_one_long_label_does_not_pad_all_others(folder):
    labels = ["x" * 60000, *map(str, range(199))]
    (folder / "1.jpg").write_bytes(picture(1))
    (folder / "list.csv").write_text("".join(f"1.jpg,n{label}\n" for label in labels))
    throng("pack", "list.csv", "--out", "data", "--force", cwd=folder)
    throng(*EMBED, "e.h5", cwd=folder, ranks=2)
    assert (folder / "e.h5").stat().st_size < 200_000
    with h5py.File(folder / "e.h5") as file:
        assert [name.decode() for name in file["class_names"][:][file["labels"][:]]] == [f"n{one}" for one in labels]


def plant_nan(checkpoint, name):
    """Leaves the checksums right, as in a checkpoint that the first release wrote for a run that had diverged."""
    with h5py.File(checkpoint, "r+") as file:
        file[name][-1] = np.nan
        header = json.loads(file.pop("header")[:].tobytes())
        hashes = [xxhash.xxh3_64_intdigest(row.tobytes(), seed) for seed, row in enumerate(file[name])]
        header["checksums"][name]["sum"] = sum(hashes) % 2**64
        text = json.dumps(header).encode()
        file["header"] = np.frombuffer(text, np.uint8)
        file.attrs["header_checksum"] = np.uint64(xxhash.xxh3_64_intdigest(text)).view(np.int64)


@pytest.mark.parametrize(
    ("array", "named"), [("backbone/conv1.weight", "conv1.weight"), ("head/centres", "the class centres")]
)
def test_nothing_is_exported_from_a_checkpoint_that_is_not_finite(array, named, folder):
    checkpoint = max(folder.glob("run/checkpoint-*.h5"))
    plant_nan(checkpoint, array)
    before = snapshot(folder)
    said = refused("export", "--model", checkpoint, "--out", "model.pt", "--centres", "centres.h5", cwd=folder)
    assert f"values in {named} that are not finite" in said
    assert snapshot(folder) == before
