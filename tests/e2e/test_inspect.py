"""What `throng inspect` shows of a data set, against the files that went into it."""

import io
import shutil
import subprocess
from collections import Counter
from statistics import median_low

import h5py
import pytest
from harness import built, refused, run, throng
from pictures import picture, write_files
from PIL import Image, ImageOps


def turned(seed, kind, size):
    exif = Image.Exif()
    exif[0x0112] = 6
    return picture(seed, kind, size, exif=exif)


TWICE, OFTEN, AT_HOME = picture(100), picture(101), picture(102, "PNG")
FILES = {
    **{f"ann/{shot}.jpg": picture(shot) for shot in range(7)},
    **{f"ann/same{shot}.jpg": OFTEN for shot in range(4)},
    "ann/twice.jpg": TWICE,
    "bo/twice.jpg": TWICE,
    "bo/wide.png": picture(10, "PNG", (40, 20)),
    "bo/wide.webp": picture(11, "WEBP", (40, 20)),
    "bo/wide.jpg": picture(12, "JPEG", (40, 20)),
    "bo/large.bmp": picture(13, "BMP", (200, 150)),
    **{f"cy/turned.{kind}": turned(14, kind, (20, 40)) for kind in ("jpeg", "png", "webp")},
    **{f"di/{shot}.png": AT_HOME for shot in range(6)},
    "ed/tiny.gif": picture(15, "GIF", (8, 9)),
    "flo/same.jpg": OFTEN,
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inspect")
    throng("pack", write_files(folder / "source", FILES), "--out", folder / "data")
    return folder / "data"


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    """40 shards of 50 images. Image n has the label n mod 41, and the same bytes as image n + 251."""
    folder = tmp_path_factory.mktemp("numbered") / "data"
    subprocess.run([built("sharding_program"), folder, "40", "50", "800", "41"], check=True)
    return folder


def test_a_small_set_shows_everything_on_any_ranks(data):
    found = throng("inspect", data)
    assert throng("inspect", data, "--verify", ranks=3) == {**found, "verified": True}

    classes = found["images_per_class"]
    assert [classes[key] for key in ("least", "median", "most", "single_image_classes")] == [1, 3, 12, 2]
    assert classes["mean"] == pytest.approx(len(FILES) / 6)
    named = {key: [(one["class"], one["images"]) for one in classes[key]] for key in ("smallest", "largest")}
    assert named["smallest"] == [("ed", 1), ("flo", 1), ("cy", 3), ("bo", 5), ("di", 6)]
    assert named["largest"] == [("ann", 12), ("di", 6), ("bo", 5), ("cy", 3), ("ed", 1)]
    bins = [(one["from"], one["to"], one["classes"]) for one in classes["histogram"]]
    assert bins == [(1, 1, 2), (2, 4, 1), (5, 9, 2), (10, 19, 1)]

    sizes = [len(file) for file in FILES.values()]
    mean = pytest.approx(sum(sizes) / len(sizes))
    assert found["file_bytes"] == {"least": min(sizes), "median": median_low(sizes), "mean": mean, "most": max(sizes)}
    opened = [Image.open(io.BytesIO(file)) for file in FILES.values()]
    assert {name.upper(): count for name, count in found["formats"].items()} == Counter(one.format for one in opened)
    upright = Counter(ImageOps.exif_transpose(one).size for one in opened)
    pixels = found["pixel_sizes"]
    assert [((one["width"], one["height"]), one["images"]) for one in pixels["commonest"]] == [
        *upright.most_common(2),
        ((8, 9), 1),
    ]
    assert (pixels["distinct"], pixels["unreadable"], found["images_read"]) == (len(upright), 0, len(FILES))
    assert (pixels["smallest"], pixels["largest"]) == ({"height": 9, "width": 8}, {"height": 150, "width": 200})

    copies = found["copies"]
    assert (copies["images"], copies["groups"], copies["groups_across_classes"]) == (4 + 1 + 5, 3, 2)
    assert [(one["images"], [member["name"] for member in one["members"]]) for one in copies["examples"]] == [
        (5, ["ann/same0.jpg", "ann/same1.jpg", "flo/same.jpg"]),
        (2, ["ann/twice.jpg", "bo/twice.jpg"]),
        (6, ["di/0.png", "di/1.png", "di/2.png"]),
    ]


def test_verify_names_one_file_under_two_identities_whatever_the_sets_size(data):
    text = run("inspect", data, "--verify", "--read-limit", "1KiB").stdout
    assert "10 copies of 3 files; 2 files are under more than one class" in text
    assert "across classes  ann/twice.jpg = bo/twice.jpg\n" in text
    assert "ann (12), di (6)" in text


def test_copies_are_found_across_shards_and_through_scratch_files(numbered, tmp_path):
    in_memory = throng("inspect", numbered, env={"TMPDIR": str(tmp_path)})
    assert throng("inspect", numbered, "--memory", "16KiB", "--scratch", tmp_path / "scratch", ranks=3) == in_memory
    assert not list((tmp_path / "scratch").iterdir())
    copies = in_memory["copies"]
    assert (copies["images"], copies["groups"], copies["groups_across_classes"]) == (2000 - 251, 251, 251)
    assert [member["class"] for member in copies["examples"][1]["members"]] == [str(n % 41) for n in (1, 252, 503)]
    assert "is in the data set" in refused("inspect", numbered, "--memory", "16KiB", "--scratch", numbered / "tmp")
    assert not (numbered / "tmp").exists()


def test_a_large_set_is_counted_whole_and_says_what_was_sampled(numbered):
    found = throng("inspect", numbered, "--read-limit", "1MiB", ranks=2)
    assert (found["copies"], found["images_read"], found["formats"]) == (None, 16 * 50, {"PNM": 16 * 50})
    assert found["file_bytes"] == {"least": 800, "median": 800, "mean": 800, "most": 800}
    classes = found["images_per_class"]
    assert (classes["smallest"][0], classes["largest"][0]) == (
        {"class": "32", "images": 48},
        {"class": "0", "images": 49},
    )
    text = run("inspect", numbered, "--read-limit", "1MiB").stdout
    assert "all 16 x 16, in a sample of 800 images" in text
    assert "not looked for" in text and "--verify reads every image" in text


def test_without_verify_damage_is_a_warning_and_is_not_counted(data, tmp_path):
    damaged = shutil.copytree(data, tmp_path / "data")
    with h5py.File(damaged / "shard-00000.h5", "r+") as shard:
        shard["labels"][3] = 1 << 40
    for limit, said in ("1GiB", "fails its checksum"), ("1KiB", "labels or offsets are impossible"):
        done = run("inspect", damaged, "--read-limit", limit)
        assert said in done.stderr and "--verify lists all" in done.stderr
        assert f"mean {(len(FILES) - 1) / 6:.1f}," in done.stdout
