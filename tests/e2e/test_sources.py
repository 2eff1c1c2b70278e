"""Parquet files as Hugging Face and img2dataset write them, and containers that are refused by name."""

import json
import pickle
import sqlite3
import zipfile

import pyarrow
import pyarrow.parquet
import pytest
from harness import refused, run, throng
from pictures import Sample, contents, picture, samples

IMAGES = [picture(number) for number in range(12)]


def write_parquet(path, rows, metadata=None):
    path.parent.mkdir(exist_ok=True)
    table = pyarrow.Table.from_pylist(rows).replace_schema_metadata(metadata)
    pyarrow.parquet.write_table(table, path, row_group_size=5)
    return path


def hugging_face(path, numbers, names):
    rows = [{"image": {"bytes": IMAGES[n], "path": f"{n}.jpg"}, "label": n % 3} for n in numbers]
    features = {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    return write_parquet(path, rows, {"huggingface": json.dumps({"info": {"features": features}})})


def test_hugging_faces_classes_keep_their_names(tmp_path):
    names = ["zebra", "ant", "moth"]
    source = hugging_face(tmp_path / "train.parquet", range(12), names)
    throng("pack", source, "--out", tmp_path / "packed", ranks=2)
    assert samples(tmp_path / "packed") == [Sample(f"{n}.jpg", names[n % 3], IMAGES[n]) for n in range(12)]


def test_two_classes_of_one_name_stay_two_and_splits_are_not_mixed(tmp_path):
    for part in range(2):
        hugging_face(tmp_path / f"data/train-{part}.parquet", range(part, 12, 2), ["crane", "ant", "crane"])
    assert throng("pack", tmp_path / "data", "--out", tmp_path / "packed")["classes"] == 3
    hugging_face(tmp_path / "data/test-0.parquet", range(3), ["crane", "ant", "crane"])
    assert "several splits: test, train" in refused("pack", tmp_path / "data", "--out", tmp_path / "none")


def test_files_that_are_read_unlike_the_others_or_not_at_all_are_warned_of(tmp_path):
    hugging_face(tmp_path / "0.parquet", range(6), ["zebra", "ant", "moth"])
    write_parquet(tmp_path / "1.parquet", [{"image": {"bytes": IMAGES[6], "path": "6.jpg"}, "label": 0}])
    assert "1.parquet is read otherwise" in run("pack", tmp_path, "--dry-run").stderr
    (tmp_path / "teaser.jpg").write_bytes(IMAGES[0])
    assert f"0.parquet in {tmp_path} is passed over" in run("pack", tmp_path, "--dry-run").stderr


def test_img2datasets_failed_downloads_are_passed_over(tmp_path):
    rows = [
        {"url": "", "key": f"{n:09}", "status": "success", "jpg": image, "caption": f"c{n % 2}"}
        for n, image in enumerate(IMAGES)
    ]
    rows[4].update(status="failed_to_download", jpg=None)
    source = write_parquet(tmp_path / "00000.parquet", rows)
    assert "--label-column" in refused("pack", source, "--out", tmp_path / "none")
    throng("pack", source, "--label-column", "caption", "--out", tmp_path / "packed")
    assert contents(tmp_path / "packed") == sorted((row["caption"], row["jpg"]) for row in rows if row["jpg"])


def test_a_row_without_a_label_and_a_cut_file_are_named(tmp_path):
    source = write_parquet(tmp_path / "a.parquet", [{"jpg": IMAGES[0], "label": label} for label in (1, None, 2)])
    assert "row 2" in refused("pack", source, "--out", tmp_path / "none")
    source.write_bytes(source.read_bytes()[:-20])
    assert "a.parquet cannot be read" in refused("pack", source, "--out", tmp_path / "none")


@pytest.fixture(scope="module")
def foreign(tmp_path_factory):
    folder = tmp_path_factory.mktemp("foreign")
    (folder / "train_db").mkdir()
    (folder / "train_db/data.mdb").write_bytes(bytes(16) + b"\xde\xc0\xef\xbe" + bytes(99))
    (folder / "train.lmdb").write_bytes((folder / "train_db/data.mdb").read_bytes())
    (folder / "train.tfrecord-00000-of-00002").write_bytes(bytes(range(99)))
    (folder / "faces.bin").write_bytes(pickle.dumps(IMAGES))
    sqlite3.connect(folder / "faces.db").execute("create table images (image blob)").connection.close()
    with zipfile.ZipFile(folder / "labels.xlsx", "w") as sheet:
        sheet.writestr("xl/workbook.xml", "")
    return folder


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("train_db", "LMDB"),
        ("train.lmdb", "LMDB"),
        ("train.tfrecord-00000-of-00002", "TFRecord"),
        ("faces.bin", "pickle"),
        ("faces.db", "SQLite"),
        ("labels.xlsx", "spreadsheet"),
    ],
)
def test_what_is_not_read_is_refused_by_its_own_name(name, kind, foreign):
    assert kind in refused("pack", name, "--out", "none", cwd=foreign)
