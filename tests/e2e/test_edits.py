"""`throng pack --edits`. tests/unit/edits_test.cpp has the forms of the file, and most of what is refused."""

import signal

import pytest
from harness import refused, throng
from pictures import picture, samples, stored, write_files
from test_pack_resume import cut_off

PICTURES = [picture(seed) for seed in range(40)]
CLASSES = ["007", "ann", "bob", "cat", "dan", "eve", "fay", "Zoë; jr "]
FILES = {f"{name}/{i}.jpg": PICTURES[(5 * n + i) % 40] for n, name in enumerate(CLASSES) for i in range(12)}
FINDINGS = """kind,image,class,other,score,action
mislabelled,ann/1.jpg,ann,'007,0.9,relabel
mislabelled,ann/2.jpg,ann,bob,0.8,relabel
mislabelled,ann/3.jpg,ann,bob,0.8,relabel
outlier,ann/3.jpg,ann,,0.1,drop
mislabelled,ann/4.jpg,ann,bob,0.5,keep
duplicate,"Zoë; jr /5.jpg","Zoë; jr ",ann/0.jpg,1.0,drop
twin_classes,,bob,cat,0.7,merge
twin_classes,,cat,dan,0.7,merge
overlap,,eve,lfw/Eve_0001.jpg,0.6,drop
"""


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("raw") / "photos", FILES)


@pytest.fixture(scope="module")
def packed(raw, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packed") / "set"
    throng("pack", raw, "--out", folder)
    return folder


def after_findings(source):
    moved = {"ann/1.jpg": "007", "ann/2.jpg": "dan"}
    merged = {"bob": "dan", "cat": "dan"}
    kept = [one for one in source if one.label != "eve" and one.name not in ("ann/3.jpg", "Zoë; jr /5.jpg")]
    return [one._replace(label=moved.get(one.name, merged.get(one.label, one.label))) for one in kept]


def test_findings_are_applied_to_packed_and_raw_sources_on_any_ranks(raw, packed, tmp_path):
    (tmp_path / "findings.csv").write_text(FINDINGS)
    edits = ["--edits", tmp_path / "findings.csv"]
    counts = {"dropped_images": 14, "relabelled_images": 2, "merged_classes": 2, "dropped_classes": 1, "new_classes": 0}
    for name, source, ranks in [("one", packed, 1), ("three", packed, 3), ("raw", raw, 2)]:
        result = throng("pack", source, *edits, "--out", tmp_path / name, ranks=ranks)
        assert samples(tmp_path / name) == after_findings(samples(packed))
        assert (result["edits"], result["classes"]) == (counts, 5)
    assert stored(tmp_path / "one") == stored(tmp_path / "three")
    dry = throng("pack", packed, *edits, "--dry-run", ranks=2)
    assert (dry["edits"], dry["images"], dry["classes"]) == (counts, 82, 5)
    assert (dry["source_images"], dry["source_classes"]) == (96, 8)


def test_a_row_that_names_nothing_is_refused_before_anything_is_written(packed, tmp_path):
    (tmp_path / "first.csv").write_text(FINDINGS)
    (tmp_path / "second.csv").write_text("image,action\nfay/1.jpg,drop\n\nfay/10.jpeg,keep\nnobody.png,drop\n")
    edits = ["--edits", tmp_path / "first.csv", "--edits", tmp_path / "second.csv"]
    said = refused("pack", packed, *edits, "--out", tmp_path / "out", ranks=3)
    assert 'second.csv, line 4: there is no image "fay/10.jpeg". The nearest is "fay/10.jpg". In all, 2 rows' in said
    assert not list(tmp_path.glob("out*"))


def test_changed_edits_start_a_resumed_pack_again(packed, tmp_path):
    (tmp_path / "edits.csv").write_text("image,action\nfay/1.jpg,drop\n")
    pack = ["pack", packed, "--edits", tmp_path / "edits.csv", "--out", tmp_path / "out", "--shard-size", "16KiB"]
    cut_off(pack, "shards-from", 3, signal.SIGTERM, status=75)
    (tmp_path / "edits.csv").write_text(FINDINGS)
    assert throng(*pack)["resumed_from"] == {"images": 0, "shards": 0}
    assert samples(tmp_path / "out") == after_findings(samples(packed))
