"""`throng pack`, cut off in each of its phases and run again."""

import json
import os
import re
import signal
import subprocess
import tarfile
import zipfile

import pytest
from harness import PATIENCE_S, built, command, refused, run, throng
from jobs import Job
from pictures import picture, stored, write_files
from zips import encrypted_zip

PICTURES = [picture(seed) for seed in range(30)]
SMALL_SHARDS = ["--shard-size", "64KiB"]
ALL_IMAGES = 1800


def files(part):
    """600 images. Parts have names in common, and classes of very different sizes."""
    return {f"WebFace260M/id{int(n**0.7) + 40 * part}/{part}_{n}.jpg": PICTURES[n % 30] for n in range(600)}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """An encrypted zip, a folder with a bad image, and a list; and the options that pack them into two data sets."""
    folder = tmp_path_factory.mktemp("sources")
    (folder / "key").write_text("demo")
    encrypted_zip(folder / "0.zip", files(0), "demo")
    write_files(folder / "loose", files(1) | {"WebFace260M/id50/cut.jpg": PICTURES[0][:99]})
    write_files(folder / "listed", files(2))
    (folder / "listed/list.csv").write_text("".join(f"{name},{name.split('/')[1]}\n" for name in files(2)))
    options = ["--password-file", folder / "key", "--on-bad", "skip", "--min-images", 3, "--holdout", 0.2]
    return [folder / "0.zip", folder / "loose", folder / "listed/list.csv", *options, *SMALL_SHARDS]


def packing(sources, folder):
    return ["pack", *sources, "--out", folder / "out", "--holdout-out", folder / "held"]


def outcome(result, folder):
    """All that an interrupted pack must have in common with an unbroken one. Nothing else may be left behind."""
    left = sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))
    counts = [result[key] for key in ("fingerprint", "skipped", "dropped_images")], result["holdout"]["fingerprint"]
    return counts, left, stored(folder / "out"), stored(folder / "held"), (folder / "out/skipped.txt").read_text()


@pytest.fixture(scope="module")
def unbroken(sources, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    result = throng(*packing(sources, folder))
    assert result["saved"]["images"] == ALL_IMAGES and result["saved"]["shards"] > 20
    assert not list(folder.rglob(".pack-progress")) and not list(folder.rglob("*.partial"))
    return outcome(result, folder)


def cut_off(arguments, path, times=1, number=signal.SIGKILL, ranks=1, status=None):
    """Runs `throng`, and signals the process that is about to rename a file to a path with `path` in it."""
    trap = {
        "LD_PRELOAD": built("librename_trap.so"),
        "TRAP_PATH": path,
        "TRAP_TIMES": str(times),
        "TRAP_SIGNAL": str(int(number)),
    }
    *launcher, program = command(ranks=ranks)
    line = [*launcher, "env", *(f"{name}={value}" for name, value in trap.items()), program, *arguments, "--json"]
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode == status if status else done.returncode in (-number, 128 + number), done.stderr
    return done


def progress(out):
    return (out / ".pack-progress").read_text()


def test_kills_in_every_phase_on_changing_ranks_lose_nothing_that_was_saved(sources, unbroken, tmp_path):
    pack = packing(sources, tmp_path)
    moments = [
        (2, ".pack-progress", 5),
        (3, ".pack-progress", 4),
        (1, "shards-from", 4),
        (2, "partial/shard-", 5),
        (1, "names-0", 1),
        (1, "held/shard-", 3),
        (2, "out/shard-", 9),
        (1, "out/dataset.h5", 1),
    ]
    resumed, texts, shard_files = [], [], {}
    for ranks, path, times in moments:
        said = cut_off(pack, path, times, ranks=ranks).stderr
        assert "beginning" not in said and "never finished" in refused("inspect", tmp_path / "out")
        resumed += [tuple(map(int, found)) for found in re.findall(r"Resuming.* (\d+) images.* (\d+) shards", said)]
        texts.append(progress(tmp_path / "out"))
        if path == "shards-from":
            shard_files = {f"shard-0000{n}.h5": (tmp_path / f"out.partial/shard-0000{n}.h5").stat() for n in range(3)}
    assert 0 < resumed[0][0] < resumed[1][0] < resumed[2][0] == ALL_IMAGES
    assert 3 == resumed[2][1] < resumed[3][1] < resumed[4][1]
    assert len(set(texts[:6])) == 6 and texts[5] == texts[6] == texts[7], "it changes with progress, and only then"

    result = throng(*pack, ranks=3)
    assert outcome(result, tmp_path) == unbroken
    assert all((tmp_path / "out" / name).stat().st_mtime_ns == was.st_mtime_ns for name, was in shard_files.items())


def test_a_signal_to_one_rank_saves_the_place_and_exits_75(sources, unbroken, tmp_path):
    pack = packing(sources, tmp_path)
    first = json.loads(cut_off(pack, ".pack-progress", 3, signal.SIGTERM, status=75).stdout)
    assert first["stopped"] and 0 < first["saved"]["images"] < ALL_IMAGES
    second = json.loads(cut_off(pack, "shards-from", 2, signal.SIGUSR1, ranks=2, status=75).stdout)
    assert (second["resumed_from"], second["saved"]) == (first["saved"], {"images": ALL_IMAGES, "shards": 4})
    result = throng(*pack, ranks=3)
    assert result["resumed_from"] == second["saved"]
    assert outcome(result, tmp_path) == unbroken


def test_scratch_files_that_are_torn_or_lost_never_give_another_data_set(sources, unbroken, tmp_path):
    pack = packing(sources, tmp_path)
    cut_off(pack, ".pack-progress", 5)
    (first,) = tmp_path.glob("out.partial/scratch/*/runs-0")
    os.truncate(first, first.stat().st_size - 3)
    assert "Resuming" in cut_off(pack, ".pack-progress", 5).stderr
    first.unlink()
    assert "lost some of its files" in cut_off(pack, "shards-from", 6).stderr

    (spool,) = tmp_path.glob("out.partial/scratch/*/runs-0")
    (tmp_path / "held.partial/shard-00002.h5").unlink()
    whole = spool.read_bytes()
    spool.write_bytes(whole.replace(b"JFIF", b"JFIG"))
    assert "damaged" in refused(*pack, status=1)
    spool.write_bytes(whole)
    result = throng(*pack)
    assert result["resumed_from"] == {"images": ALL_IMAGES, "shards": 2}
    assert outcome(result, tmp_path) == unbroken


def rewrite(path, content):
    """Keeps the size and the time of writing."""
    was = path.stat()
    path.write_bytes(content.ljust(was.st_size, b"\0"))
    os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))


def zipped(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("change", ["option", "zip", "file in a folder", "file in a list", "command's output"])
def test_a_change_is_noticed_and_never_mixed_with_the_old_work(change, tmp_path):
    before = {f"id{n // 10}/{n}.jpg": PICTURES[0] + b"end" for n in range(300)}
    after = before | {"id0/0.jpg": PICTURES[0] + b"END"}
    folder, archive = write_files(tmp_path / "faces", before), zipped(tmp_path / "faces.zip", before)
    (tmp_path / "list.csv").write_text("".join(f"faces/{name},{name.split('/')[0]}\n" for name in before))
    source = {"zip": archive, "file in a list": tmp_path / "list.csv", "command's output": f"pipe:cat {archive}"}
    pack = ["pack", source.get(change, folder), *SMALL_SHARDS]
    cut_off([*pack, "--out", tmp_path / "out"], ".pack-progress", 3)
    if change == "option":
        pack += ["--seed", 1]
    else:
        rewrite(folder / "id0/0.jpg", after["id0/0.jpg"])
        rewrite(archive, zipped(tmp_path / "new.zip", after).read_bytes())
    assert "Starting from the beginning" in run(*pack, "--out", tmp_path / "out", ranks=2).stderr
    run(*pack, "--out", tmp_path / "fresh")
    assert stored(tmp_path / "out") == stored(tmp_path / "fresh")


@pytest.fixture
def stalling(tmp_path):
    """A source whose command gives half of a tar, and the rest only once the file `go` is there."""
    with tarfile.open(tmp_path / "faces.tar", "w") as archive:
        archive.add(write_files(tmp_path / "faces", files(0)), "faces")
    half = (tmp_path / "faces.tar").stat().st_size // 2
    wait = f"until [ -e go ]; do sleep 0.1; done; tail -c +{half + 1} faces.tar"
    yield f"pipe:cd {tmp_path}; TOKEN=t0ken; head -c {half} faces.tar; {wait}"
    (tmp_path / "go").touch()


def test_a_rank_that_waits_for_a_command_hears_of_a_signal_to_another(stalling, tmp_path):
    pack = ["pack", stalling, "--out", tmp_path / "out", "--on-bad", "skip", *SMALL_SHARDS]
    with Job(pack, ranks=2) as job:
        job.wait_until((tmp_path / "out/.pack-progress").exists)
        job.send(1, signal.SIGTERM)
        assert job.status() == 75
    assert not [path for path in tmp_path.glob("out*/**/*") if path.is_file() and b"t0ken" in path.read_bytes()]
    (tmp_path / "go").touch()
    result = throng(*pack)
    assert 0 < result["resumed_from"]["images"] < 600 and result["skipped"] == 0
    assert (
        result["fingerprint"]
        == throng("pack", tmp_path / "faces", "--out", tmp_path / "b", *SMALL_SHARDS)["fingerprint"]
    )


def test_a_second_pack_on_one_folder_is_refused_and_harms_nothing(stalling, tmp_path):
    with Job(["pack", stalling, "--out", tmp_path / "out", *SMALL_SHARDS], ranks=1) as job:
        job.wait_until((tmp_path / "out/.pack-progress").exists)
        assert "in use by another job" in refused("pack", tmp_path / "faces", "--out", tmp_path / "out", "--force")
        (tmp_path / "go").touch()
        assert job.status() == 0
    assert sorted(sample.image for _, sample in stored(tmp_path / "out")) == sorted(files(0).values())


def test_an_old_data_set_stays_whole_until_the_new_one_is(tmp_path):
    source, out = write_files(tmp_path / "faces", files(0)), tmp_path / "out"
    old = throng("pack", source, "--out", out, "--seed", 1, "--shard-size", "16KiB")
    pack = ["pack", source, "--out", out, "--force", *SMALL_SHARDS]
    cut_off(pack, "shards-from", 3)
    assert throng("inspect", out, "--verify")["fingerprint"] == old["fingerprint"]
    cut_off(pack, "out/shard-", 3)
    assert "never finished" in refused("inspect", out)
    new = throng(*pack)
    assert throng("inspect", out, "--verify")["fingerprint"] == new["fingerprint"] != old["fingerprint"]
    assert len(list(out.iterdir())) == new["shards"] + 1
