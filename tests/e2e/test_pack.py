"""`throng pack` on each kind of source, whole and damaged."""

import hashlib
import json
import os
import re
import shutil
import signal
import struct
import tarfile
import zipfile
import zlib

import numpy as np
import pytest
import webdataset
from harness import ROOT, refused, run, shared, throng
from jobs import Job
from pictures import contents, picture, pixels, samples, stored, write_files

CLASSES = ["ana", "bo b", "group/zo\u00eb"]
FILES = {f"{name}/{number}.jpg": picture(10 * at + number) for at, name in enumerate(CLASSES) for number in range(4)}
EXPECTED = sorted((name.rpartition("/")[0], image) for name, image in FILES.items())
CLUTTER = {".DS_Store": b"\0", "ana/Thumbs.db": b"\0", "__MACOSX/ana/._0.jpg": b"\0", "ana/notes.txt": b"hello"}
MXNET = ROOT / "tests/fixtures/mxnet"


@pytest.fixture
def faces(tmp_path):
    return write_files(tmp_path / "faces", FILES | CLUTTER)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def archived(folder, kind):
    return shutil.make_archive(str(folder), kind, folder.parent, folder.name)


def write_shards(folder):
    for shard in range(2):
        with webdataset.TarWriter(str(folder / f"shard-{shard:03}.tar")) as writer:
            for number in range(5 * shard, 5 * shard + 5):
                writer.write({"__key__": f"{number:04}", "jpg": picture(number), "cls": 7 + number % 3, "json": {}})
    return sorted((str(7 + number % 3), picture(number)) for number in range(10))


@pytest.mark.parametrize("kind", [None, "zip", "tar", "gztar"])
def test_identity_folders_are_stored_untouched_and_clutter_is_passed_over(faces, out, kind):
    result = throng("pack", archived(faces, kind) if kind else faces, "--out", out)
    assert (result["images"], result["classes"], result["skipped"]) == (12, 3, 0)
    assert contents(out) == EXPECTED


def test_any_rank_count_gives_the_same_shuffled_data_set(tmp_path):
    source = tmp_path / "source"
    throng("synth", "--classes", 30, "--images", 900, "--size", 8, "--folders", "--out", source)
    for ranks in 1, 3:
        throng("pack", source, "--out", tmp_path / str(ranks), ranks=ranks)
    found = stored(tmp_path / "1")
    assert found == stored(tmp_path / "3")
    assert sorted(row for row, _ in found) == list(range(900))
    assert len({sample.label for _, sample in found[:30]}) > 12, "30 images of a sorted source would be one class"


@pytest.mark.parametrize("layout", ["flat", "insightface"])
@pytest.mark.parametrize("indexed", [True, False])
def test_mxnets_own_records(layout, indexed, tmp_path, out):
    source = shutil.copytree(MXNET / layout, tmp_path / "source")
    parts = np.fromfile(source / "train.rec", "<u4")
    assert set(parts[np.flatnonzero(parts == 0xCED7230A) + 1] >> 29) == {0, 1, 2, 3}, "some records are split"
    if not indexed:
        (source / "train.idx").unlink()
    assert throng("pack", source if indexed else source / "train.rec", "--out", out, ranks=2)["classes"] == 3
    found = [[sample.label, hashlib.sha256(sample.image).hexdigest()] for sample in samples(out)]
    assert found == json.loads((MXNET / "expected.json").read_text())


@pytest.mark.parametrize(
    "pattern", ["shard-{000..001}.tar", "shard-000.tar::shard-001.tar", "pipe:cat shard-{000..001}.tar"]
)
def test_webdatasets_own_shards(pattern, tmp_path, out):
    expected = write_shards(tmp_path)
    throng("pack", pattern, "--out", out, cwd=tmp_path, ranks=2)
    assert contents(out) == expected


@pytest.mark.parametrize(("source", "images"), [("im2rec/train.rec", 12), ("webdataset_sample.tgz", 90)])
def test_files_from_the_wild(source, images, out):
    assert throng("pack", shared(f"data/formats/{source}"), "--out", out)["images"] == images


@pytest.mark.parametrize(
    ("heading", "row", "encoding"),
    [
        ("", "{0} {1}\n", "utf-8"),
        ("path,label\r\n", '"{0}","{1}"\r\n\r\n', "utf-8-sig"),
        ("My faces\nLabel;Size;File\n", "{1};3;{2}\n", "cp1252"),
        ("", "{0}\t{1}\r\n", "utf-16"),
    ],
)
def test_lists_as_people_save_them(heading, row, encoding, faces, tmp_path, out):
    numbers = dict(zip(CLASSES, [1, 5, 700], strict=True))
    rows = [row.format(name, numbers[name.rpartition("/")[0]], name.replace("/", "\\")) for name in FILES]
    (tmp_path / "list.csv").write_bytes((heading + "".join(rows)).encode(encoding))
    assert throng("pack", tmp_path / "list.csv", "--root", faces, "--out", out)["classes"] == 3
    assert contents(out) == sorted((str(numbers[name]), image) for name, image in EXPECTED)


def test_a_list_names_its_ambiguity_and_runs_no_command(faces, out):
    (faces / "list.txt").write_text("ana/0.jpg,1,2\nana/1.jpg,3,4\n")
    assert "--label-column" in refused("pack", faces / "list.txt", "--out", out)
    (faces / "list.txt").write_text("ana/0.jpg,1\npipe:touch ran,2\n")
    assert "no such file" in refused("pack", faces / "list.txt", "--out", out, cwd=faces)
    assert not (faces / "ran").exists()


def test_a_hole_among_numbered_labels_is_no_class(faces, out):
    labels = ["1"] * 9 + ["1e0", "#N/A", "NaN"]
    (faces / "list.csv").write_text("".join(f"{name},{label}\n" for name, label in zip(FILES, labels, strict=True)))
    assert "(line 11: #N/A)" in refused("pack", faces / "list.csv", "--out", out)
    result = throng("pack", faces / "list.csv", "--out", out, "--on-bad", "skip")
    assert (result["images"], result["classes"], result["skipped"]) == (10, 1, 2)


def test_sources_are_joined_and_rare_classes_dropped(faces, tmp_path):
    more = write_files(tmp_path / "more", {"ana/9.jpg": picture(90), "rare/0.jpg": picture(91)})

    def counts(*options):
        result = throng("pack", faces, more, "--out", tmp_path / "out", "--force", *options)
        return result["images"], result["classes"]

    assert counts() == (14, 4)
    assert counts("--classes", "apart") == (14, 5)
    assert counts("--min-images", 5) == (5, 1)


def test_held_out_classes_are_in_one_data_set_alone(faces, tmp_path, out):
    throng("pack", faces, "--out", out, "--holdout", 0.34, "--holdout-out", tmp_path / "held")
    assert len({label for label, _ in contents(tmp_path / "held")}) == 1
    assert len({label for label, _ in contents(out)}) == 2
    assert sorted(contents(out) + contents(tmp_path / "held")) == EXPECTED


def test_only_large_pictures_are_shrunk(tmp_path, out):
    files = {"a/large.png": picture(1, "PNG", (200, 100)), "a/small.jpg": picture(2)}
    throng("pack", write_files(tmp_path / "source", files), "--out", out, "--max-side", 50)
    large, small = samples(out)
    assert (pixels(large.image).shape, small.image) == ((25, 50, 3), files["a/small.jpg"])


def test_bad_samples_are_all_listed_and_fail_the_pack_unless_skipped(faces, out):
    header = struct.pack(">IIBBBBB", 60000, 60000, 8, 2, 0, 0, 0)
    huge = bytearray(picture(3, "PNG"))
    huge[16:33] = header + struct.pack(">I", zlib.crc32(b"IHDR" + header))
    write_files(faces / "ana", {"cut.jpg": picture(1)[:-40], "empty.png": b"", "huge.png": huge})
    said = refused("pack", faces, "--out", out, ranks=2)
    for name, reason in ("cut.jpg", "truncated"), ("empty.png", "empty"), ("huge.png", "limit"):
        assert any(name in line and reason in line for line in said.splitlines()), said
    assert "--on-bad skip" in said
    assert not out.exists()
    assert throng("pack", faces, "--out", out, "--on-bad", "skip", ranks=2)["skipped"] == 3
    assert contents(out) == EXPECTED


def test_when_every_sample_is_bad_the_common_cause_is_named(tmp_path, out):
    source = write_files(tmp_path / "source", {f"a/{number}.jpg": picture(number)[:-40] for number in range(3)})
    said = refused("pack", source, "--out", out, "--on-bad", "skip")
    assert "truncated" in said.partition("error: ")[2]


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "rec", "pipe", "silent pipe"])
def test_a_truncated_source_is_bad(kind, faces, tmp_path, out):
    if "pipe" in kind:
        write_shards(tmp_path)
        with tarfile.open(tmp_path / "shard-000.tar") as shard:
            between_samples = shard.getmembers()[6].offset
        source = f"pipe:head -c {between_samples if kind == 'pipe' else 0} shard-000.tar || true"
    else:
        source = shutil.copy(MXNET / "flat/train.rec", tmp_path) if kind == "rec" else archived(faces, kind)
        os.truncate(source, os.path.getsize(source) // 2)
    said = refused("pack", source, "--out", out, cwd=tmp_path)
    # The bare word would always be found, in the name of this test's folder.
    reasons = {"silent pipe": "the stream is empty", "tar": r" is truncated|cannot be read \(damaged tar"}
    assert re.search(reasons.get(kind, " is truncated"), said)
    assert not out.exists()


def test_nesting_beyond_the_limit_is_refused(tmp_path, out):
    with zipfile.ZipFile(tmp_path / "deep.zip", "w") as archive:
        archive.writestr("a/" * 100 + "0.jpg", picture(1))
    assert "64" in refused("pack", tmp_path / "deep.zip", "--out", out).replace(str(tmp_path), "")


def test_nothing_is_overwritten_without_force_and_never_a_users_file(faces, out):
    throng("pack", faces, "--out", out)
    assert "--force" in refused("pack", faces, "--out", out)
    run("pack", faces, "--out", out, "--force")
    run("pack", faces, "--out", faces / "ana", "--force")
    assert (faces / "ana/0.jpg").read_bytes() == FILES["ana/0.jpg"]


def test_a_killed_pack_leaves_nothing_that_looks_complete(faces, tmp_path, out):
    source = f"pipe:head -c 4096 {archived(faces, 'tar')}; touch {tmp_path}/begun; sleep 5"
    with Job(["pack", source, "--out", out], ranks=1) as job:
        job.wait_until((tmp_path / "begun").exists)
        job.send(0, signal.SIGKILL)
        assert job.status() != 0
    assert not out.exists()
    assert "never finished" in refused("inspect", out)
    assert throng("pack", faces, "--out", out)["images"] == 12
