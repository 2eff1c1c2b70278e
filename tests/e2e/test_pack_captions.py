"""`throng pack --captions` on each kind of source, with the shards read back as docs/formats.md describes them."""

import csv
import io
import json
import random
import zipfile
from collections import Counter, namedtuple

import h5py
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import xxhash
from harness import ROOT, refused, run, shared, throng
from pictures import picture, pieces, samples, write_files, write_tar
from test_pack_resume import cut_off

Pair = namedtuple("Pair", "name label image caption")

AWKWARD = [
    'she said "hi"',
    '"quoted" first',
    "two\nlines, and\r\na third",
    "a\ttab; a comma, too",
    "NA",
    "null",
    "#hashtag first",
    "'single' and back\\slash",
    "=1+1",
    "猫と 😀 café",
    "photo.jpg",
    "007",
]
IMAGES = [picture(number) for number in range(len(AWKWARD))]
EXPECTED = list(zip(IMAGES, AWKWARD, strict=True))
SMALL_SHARDS = ["--shard-size", "64KiB"]


def pairs(folder):
    """In the order of the source. Every checksum is worked out again."""
    found = []
    with h5py.File(folder / "dataset.h5") as index:
        assert (index.attrs["version"], index.attrs["captions"]) == (2, 1)
        classes = [name.decode() for name in pieces(index, "class_name_bytes", "class_name_offsets")]
        numbers, total_bytes = index["shard_numbers"][:], index["block_first_byte"][-1]
    for number in numbers:
        with h5py.File(folder / f"shard-{number:05}.h5") as shard:
            assert shard.attrs["version"] == 2
            parts, names = pieces(shard, "bytes", "offsets"), pieces(shard, "name_bytes", "name_offsets")
            rows, labels, checksums = (shard[name][:].tolist() for name in ("source_rows", "labels", "checksums"))
        for row, label, checksum, name, image, caption in zip(
            rows, labels, checksums, names, parts[0::2], parts[1::2], strict=True
        ):
            of_image = xxhash.xxh3_64_intdigest(image, seed=(label << 32) + row)
            assert xxhash.xxh3_64_intdigest(caption, seed=of_image) == checksum % 2**64
            found.append((row, Pair(name.decode(), classes[label], image, caption.decode())))
    assert total_bytes == sum(len(pair.image) + len(pair.caption.encode()) for _, pair in found)
    return [pair for _, pair in sorted(found)]


def contents(folder):
    return [(pair.image, pair.caption) for pair in pairs(folder)]


def write_table(path, rows, header=("filepath", "title"), separator="\t"):
    """With the quoting that pandas writes."""
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([header, *rows])
    return write_files(path.parent, {path.name: text.getvalue().encode()}) / path.name


def write_zip(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files:
            archive.writestr(name, content)
    return path


def write_parquet(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path, row_group_size=5)
    return path


def table_of(folder, name="train.csv", **options):
    write_files(folder, {f"img/{n}.jpg": image for n, image in enumerate(IMAGES)})
    return write_table(folder / name, [(f"img/{n}.jpg", caption) for n, caption in enumerate(AWKWARD)], **options)


def download(folder, output_format):
    """Two shards as img2dataset writes them. One download of each has failed."""
    for shard in range(2):
        stem, records, files = f"{shard:05}", [], {}
        for n in range(6 * shard, 6 * shard + 6):
            key = f"{stem}{n:04}"
            record = {"caption": AWKWARD[n], "url": "", "key": key, "status": "success", "kind": n % 3}
            records.append(record | ({"jpg": IMAGES[n]} if output_format == "parquet" else {}))
            files[f"{key}.jpg"] = IMAGES[n]
            files[f"{key}.json"] = json.dumps(record).encode()
            files[f"{key}.txt"] = AWKWARD[n].encode()
        records.insert(2, {"caption": None, "url": "", "key": "lost", "status": "failed_to_download"})
        write_parquet(folder / f"{stem}.parquet", records)
        (folder / f"{stem}_stats.json").write_text('{"count": 7, "successes": 6}')
        if output_format == "files":
            write_files(folder / stem, files)
        elif output_format == "webdataset":
            write_tar(folder / f"{stem}.tar", files)
        elif output_format == "tfrecord":
            (folder / f"{stem}.tfrecord").write_bytes(bytes(range(99)))
    return folder


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captions")
    done = run("pack", table_of(folder), "--captions", "--out", folder / "packed")
    assert "12 images with captions" in done.stdout and "warning" not in done.stderr
    assert '"filepath" and its caption the column "title", with tabs' in done.stderr
    assert "paths start at the table's folder" in done.stderr
    return folder / "packed"


def test_open_clips_table_keeps_every_caption_as_it_was(packed):
    assert pairs(packed) == [Pair(f"img/{n}.jpg", "unlabelled", *EXPECTED[n]) for n in range(12)]


def test_a_released_set_with_captions_still_opens(tmp_path):
    released = ROOT / "tests/fixtures/version-2/data"
    result = throng("pack", released, "--out", tmp_path / "again")
    with h5py.File(released / "dataset.h5") as index:
        assert result["fingerprint"] == index.attrs["fingerprint"].decode()
    assert [pair.caption for pair in pairs(tmp_path / "again")] == AWKWARD


def test_paths_may_start_at_the_working_directory_but_not_at_both(tmp_path):
    table = table_of(tmp_path, separator=",")
    (tmp_path / "lists").mkdir()
    pack = ["pack", table.rename(tmp_path / "lists/train.csv"), "--captions", "--force", "--out", tmp_path / "out"]
    assert "paths start at the working directory" in run(*pack, cwd=tmp_path).stderr
    write_files(tmp_path / "lists", {"img/0.jpg": IMAGES[5]})
    assert "--root ." in refused(*pack, cwd=tmp_path)
    run(*pack, "--root", ".", cwd=tmp_path)
    assert contents(tmp_path / "out") == EXPECTED


@pytest.mark.parametrize("output_format", ["files", "webdataset", "parquet"])
def test_img2datasets_outputs_give_captions_and_no_classes(tmp_path, output_format):
    source = download(tmp_path / "download", output_format)
    assert "warning" not in run("pack", source, "--captions", "--out", tmp_path / "out").stderr
    assert [pair[1:] for pair in pairs(tmp_path / "out")] == [("unlabelled", *pair) for pair in EXPECTED]
    unasked = run("pack", source, "--dry-run", status=0 if output_format == "files" else 2).stderr
    assert 'has captions, such as "she said "hi"". Pass --captions' in unasked


def test_img2datasets_tfrecords_name_the_cure(tmp_path):
    assert "--output_format webdataset" in refused("pack", download(tmp_path, "tfrecord"), "--captions", "--dry-run")


def test_commands_give_captions_and_labels_too(tmp_path):
    source = f"pipe:cat {download(tmp_path / 'download', 'webdataset')}/{{00000..00001}}.tar"
    throng("pack", source, "--captions", "--label-from", "json:kind", "--out", tmp_path / "out", ranks=2)
    assert [pair[1:] for pair in pairs(tmp_path / "out")] == [(str(n % 3), *EXPECTED[n]) for n in range(12)]
    assert "pack --captions" in refused("pack", source, "--out", tmp_path / "none")


def test_a_zip_in_any_order_and_with_dots_in_its_names_is_its_folder(tmp_path):
    files = {f"set/photo.{n}.jpg": IMAGES[n % 12] for n in range(400)}
    files |= {f"set/photo.{n}{'.jpg' * (n % 2)}.txt": f"caption {n}\n".encode() for n in range(400)}
    files["README.txt"] = b"no caption"
    expected = sorted(Pair(f"set/photo.{n}.jpg", "unlabelled", IMAGES[n % 12], f"caption {n}") for n in range(400))
    shuffled = write_zip(tmp_path / "shuffled.zip", random.Random(0).sample(list(files.items()), len(files)))
    in_order = f"pipe:cat {write_tar(tmp_path / 'sorted.tar', dict(sorted(files.items())))}"
    for source, ranks in (write_files(tmp_path / "loose", files), 1), (shuffled, 2), (in_order, 1):
        throng("pack", source, "--captions", "--force", "--out", tmp_path / "out", ranks=ranks)
        assert sorted(pairs(tmp_path / "out")) == expected


def test_further_fields_of_a_sample_are_no_samples(tmp_path):
    files = {"0.jpg": IMAGES[0], "0.mask.png": IMAGES[1], "0.txt": b"one", "1.txt": b"two", "1.rgb.jpg": IMAGES[2]}
    throng("pack", write_tar(tmp_path / "0.tar", files), "--captions", "--out", tmp_path / "out")
    assert contents(tmp_path / "out") == [(IMAGES[0], "one"), (IMAGES[2], "two")]


def test_hugging_faces_folders_and_parquet(tmp_path):
    table_of(tmp_path / "folder", "metadata.csv", header=("file_name", "text"), separator=",")
    rows = [{"image": {"bytes": image, "path": None}, "text": caption} for image, caption in EXPECTED]
    parquet = write_parquet(tmp_path / "train-00000-of-00001.parquet", rows)
    throng("pack", tmp_path / "folder", parquet, "--captions", "--out", tmp_path / "out")
    assert contents(tmp_path / "out") == 2 * EXPECTED
    several = write_parquet(tmp_path / "lists.parquet", [{"jpg": IMAGES[0], "caption": ["one", "two"]}])
    assert "write a row for each" in refused("pack", several, "--captions", "--dry-run")


def test_bad_captions_are_bad_samples_and_are_counted(tmp_path):
    captions = [b"good", None, b"", b" \n", b"x" * 16385, b"x" * 99999, b"x" * 16385, b"caf\xe9", b"x" * 16384]
    files = {f"{n}.jpg": IMAGES[n] for n in range(9)} | {f"{n}.txt": text for n, text in enumerate(captions) if n != 1}
    folder = write_files(tmp_path / "loose", files)
    rows = [{"jpg": IMAGES[n], "txt": text} for n, text in enumerate(captions)]
    lines = [b"filepath\ttitle"] + [
        b"%d.jpg" % n + (b"\t" + text if n != 1 else b"") for n, text in enumerate(captions)
    ]
    (folder / "list.csv").write_bytes(b"\n".join(lines))
    others = [write_zip(tmp_path / "0.zip", files.items()), write_parquet(tmp_path / "0.parquet", rows)]
    pack = ["pack", folder, folder / "list.csv", *others, "--captions", "--out", tmp_path / "out"]
    counts = {"missing": 4, "empty": 8, "overlong": 12, "not_utf8": 4}
    sentence = "4 missing, 8 empty, 12 overlong, 4 not UTF-8"

    assert sentence in refused(*pack)
    assert sentence in run(*pack, "--dry-run").stdout
    for result in throng(*pack, "--dry-run"), throng(*pack, "--on-bad", "skip", ranks=2):
        assert result["images"] == 8 and result["captions"].items() >= counts.items()
    assert contents(tmp_path / "out") == 4 * [(IMAGES[0], "good"), (IMAGES[8], "x" * 16384)]
    assert "7.jpg\tits caption is not UTF-8" in (tmp_path / "out/skipped.txt").read_text()


def test_a_mistaken_or_forgotten_flag_is_explained(tmp_path):
    plain = write_files(tmp_path / "plain", {f"ana/{n}.jpg": image for n, image in enumerate(IMAGES)})
    assert "leave out --captions" in refused("pack", plain, "--captions", "--out", tmp_path / "out")
    table = write_table(plain / "train.csv", [("ana/0.jpg", "a cat"), ("ana/1.jpg", "a dog")])
    assert "Pass --captions" in run("pack", table, "--dry-run").stderr


def test_packed_sets_keep_their_captions_and_do_not_mix_with_others(packed, tmp_path):
    (tmp_path / "edits.csv").write_text("image,action\nimg/3.jpg,drop\n")
    throng("pack", packed, "--edits", tmp_path / "edits.csv", "--max-images", 10, "--out", tmp_path / "cut")
    kept = pairs(tmp_path / "cut")
    assert len(kept) == 10 and set(kept) < set(pairs(packed)) - {pairs(packed)[3]}
    more = download(tmp_path / "download", "files")
    assert "Pass --captions" in refused("pack", packed, more, "--out", tmp_path / "all")
    throng("pack", packed, tmp_path / "cut", more, "--captions", "--seed", 1, "--out", tmp_path / "all")
    assert contents(tmp_path / "all") == EXPECTED + contents(tmp_path / "cut") + EXPECTED

    plain = ROOT / "tests/fixtures/version-1/data"
    assert "--no-captions" in refused("pack", packed, plain, "--out", tmp_path / "mixed")
    assert not throng("pack", packed, plain, "--no-captions", "--out", tmp_path / "mixed")["has_captions"]
    assert [one.image for one in samples(tmp_path / "mixed")] == IMAGES + [one.image for one in samples(plain)]


def test_one_image_with_many_captions_packs_alike_on_any_ranks_and_after_kills(tmp_path):
    files = {f"{n}.jpg": IMAGES[0] for n in range(300)} | {f"{n}.txt": b"loose %d" % n for n in range(300)}
    folder = write_files(tmp_path / "loose", files)
    table = write_table(tmp_path / "t.csv", [("loose/0.jpg", f"listed {n // 2}") for n in range(600)])
    pack = ["pack", folder, table, "--captions", *SMALL_SHARDS, "--out"]
    unbroken = throng(*pack, tmp_path / "unbroken")
    assert [pair.caption for pair in pairs(tmp_path / "unbroken")[300:]] == [f"listed {n // 2}" for n in range(600)]

    cut_off([*pack, tmp_path / "out"], ".pack-progress", 4, ranks=2)
    cut_off([*pack, tmp_path / "out"], "shards-from", 3)
    resumed = throng(*pack, tmp_path / "out", ranks=3)
    assert resumed["resumed_from"]["shards"] > 0 and resumed["fingerprint"] == unbroken["fingerprint"]

    cut_off([*pack, tmp_path / "edited"], "shards-from", 3)
    (folder / "0.txt").write_text("loose O")
    edited = throng(*pack, tmp_path / "edited")
    assert pairs(tmp_path / "edited")[0].caption == "loose O" and edited["fingerprint"] != unbroken["fingerprint"]


def test_inspect_finds_a_changed_caption_and_a_moved_boundary(packed, tmp_path):
    write_files(tmp_path, {path.name: path.read_bytes() for path in packed.iterdir()})
    with h5py.File(tmp_path / "shard-00000.h5", "r+") as shard:
        shard["bytes"][shard["offsets"][1]] ^= 1
        shard["offsets"][5] += 1
    assert refused("inspect", tmp_path, "--verify").count("fails its checksum") == 2


def test_the_emoji_set_and_its_census(tmp_path):
    zipfile.ZipFile(shared("data/emoji.zip")).extractall(tmp_path)
    throng("pack", "emoji/train.csv", "--captions", "--out", "data/emoji", "--shard-size", "1MiB", cwd=tmp_path)
    rows = [line.split("\t") for line in (tmp_path / "emoji/train.csv").read_text().splitlines()[1:]]
    expected = [((tmp_path / "emoji" / name).read_bytes(), caption) for name, caption in rows]
    assert contents(tmp_path / "data/emoji") == expected

    result = throng("inspect", tmp_path / "data/emoji", "--memory", "64KiB", ranks=2)
    lengths, counts = sorted(len(caption.encode()) for _, caption in rows), Counter(caption for _, caption in rows)
    assert result["has_captions"] and result["captions"]["bytes"] == {
        "least": lengths[0],
        "median": lengths[(len(rows) - 1) // 2],
        "mean": pytest.approx(np.mean(lengths)),
        "most": lengths[-1],
    }
    assert result["file_bytes"]["mean"] == pytest.approx(np.mean([len(image) for image, _ in expected]))
    commonest = sorted(counts.items(), key=lambda item: (-item[1], item[0].encode()))[:5]
    assert result["captions"]["repeats"] == {
        "distinct": len(counts),
        "captions": sum(count > 1 for count in counts.values()),
        "images": sum(count for count in counts.values() if count > 1),
        "chance": pytest.approx(sum(n * (n - 1) for n in counts.values()) / (len(rows) * (len(rows) - 1))),
        "commonest": [{"caption": caption, "images": count} for caption, count in commonest],
    }
    sampled = throng("inspect", tmp_path / "data/emoji", "--read-limit", "1KiB")["captions"]
    assert sampled["repeats"] is None and 0 < sampled["read"] < len(rows)
