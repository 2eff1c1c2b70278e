"""`throng verify`, and validation sets during training."""

import os
import pickle

import h5py
import numpy as np
import pytest
from devices import bit_for_bit
from harness import refused, shared, throng
from jobs import arrays, checkpoints, metrics, small_data, training
from pictures import samples, write_files

PEOPLE = 20


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A data set, a model trained on it, and one set of pairs as a list and as a pickle."""
    folder = tmp_path_factory.mktemp("verify")
    throng(*training(small_data(folder / "data"), folder / "run", "train.max_steps=30"))
    found = samples(folder / "data")
    shots = [[each.image for each in found if each.label == name] for name in sorted({each.label for each in found})]
    files = {f"p{who}/p{who}_{shot + 1:04}.jpg": shots[who][shot] for who in range(PEOPLE + 1) for shot in range(2)}
    write_files(folder / "images", files)
    rows = "".join(f"p{who}\t1\t2\np{who}\t1\tp{who + 1}\t2\n" for who in range(PEOPLE))
    (folder / "pairs.txt").write_text(f"{PEOPLE}\t1\n{rows}")
    images = [image for who in range(PEOPLE) for image in (*shots[who][:2], shots[who][0], shots[who + 1][1])]
    (folder / "set.bin").write_bytes(pickle.dumps((images, [True, False] * PEOPLE)))
    return folder


def test_every_form_of_one_set_scores_alike(folder, tmp_path):
    images, flags = pickle.loads((folder / "set.bin").read_bytes())
    as_arrays = [np.frombuffer(image, np.uint8).reshape(-1, 1) for image in images]
    for protocol in 2, 4, 5:
        (tmp_path / f"bytes{protocol}.bin").write_bytes(pickle.dumps([images, flags], protocol))
        (tmp_path / f"arrays{protocol}.bin").write_bytes(pickle.dumps((as_arrays, np.array(flags)), protocol))
    text = (folder / "pairs.txt").read_text()
    (tmp_path / "saved.csv").write_bytes(text.replace("\t", ";").replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    sets = [folder / "pairs.txt", *tmp_path.iterdir()]
    result = throng("verify", "--model", folder / "run", "--pairs", *sets, "--images", folder / "images", ranks=3)
    assert len(result["sets"]) == 8
    first = result["sets"]["pairs"]
    assert first["pairs"] == 2 * PEOPLE
    assert 0.5 < first["auc"] <= 1
    for found in result["sets"].values():
        assert [found[key] for key in ("accuracy", "std", "auc")] == [first[key] for key in ("accuracy", "std", "auc")]


def test_insightfaces_own_file(folder):
    assert throng("verify", "--model", folder / "run", "--pairs", shared("data/formats/small_lfw.bin"))["pairs"] == 10


def test_nothing_in_a_pickle_is_executed(folder, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "trap.bin").write_bytes(pickle.dumps(([Trap(), Trap()], [True])))
    assert "trap.bin" in refused("verify", "--model", folder / "run", "--pairs", tmp_path / "trap.bin")
    assert not (tmp_path / "ran").exists()


def test_a_missing_image_is_an_error(folder, tmp_path):
    (tmp_path / "pairs.txt").write_text("1 1\np0 1 2\np0 1 nobody 1\n")
    said = refused(
        "verify", "--model", folder / "run", "--pairs", tmp_path / "pairs.txt", "--images", folder / "images"
    )
    assert "line 3: nobody/nobody_0001.jpg" in said


@pytest.mark.parametrize(("ranks", "head_ranks"), [(2, 0), (4, 2)])
@bit_for_bit
def test_validation_scores_as_the_commands_do_and_changes_nothing(folder, tmp_path, ranks, head_ranks):
    data, run = folder / "data", tmp_path / "run"
    some = write_files(
        tmp_path / "some", {f"{each.label}/{at}.jpg": each.image for at, each in enumerate(samples(data)[90:])}
    )
    throng("pack", some, "--out", tmp_path / "known")
    common = ["train.max_steps=30", f"layout.head_ranks={head_ranks}", "checkpoint.keep=1"]
    sets = [
        f"validation.pairs=['{folder / 'set.bin'}']",
        f"validation.retrieval=['{data}']",
        f"validation.classification=['{tmp_path / 'known'}']",
    ]
    result = throng(*training(data, run, *common, *sets, "validation.every_steps=4"), ranks=ranks)
    plain = throng(*training(data, tmp_path / "plain", *common), ranks=ranks)
    assert arrays(result["checkpoint"]) == arrays(plain["checkpoint"])

    scores = {line["step"]: line["validation"] for line in metrics(run) if "validation" in line}
    assert list(scores) == [*range(4, 30, 4), 30]
    means = {step: one["set"]["accuracy"] + one["data"]["R@1"] + one["known"]["top-1"] for step, one in scores.items()}
    best = max(means, key=means.get)
    assert (run / "best.h5").resolve().name == f"checkpoint-{best:08}.h5"
    assert len(checkpoints(run)) == len({best, 30})

    last = scores[30]
    assert last["set"]["accuracy"] == throng("verify", "--model", run, "--pairs", folder / "set.bin")["accuracy"]
    throng("embed", "--model", run, "--data", data, "--out", tmp_path / "e.h5")
    assert last["data"]["R@1"] == throng("retrieve", "--queries", tmp_path / "e.h5")["query_to_gallery"]["R@1"]
    throng("export", "--model", run, "--centres", tmp_path / "c.h5")
    with h5py.File(tmp_path / "e.h5") as images, h5py.File(tmp_path / "c.h5") as head:
        centres, labels = head["embeddings"][:], images["labels"][90:]
        order = np.argsort(-images["embeddings"][90:] @ (centres / np.linalg.norm(centres, axis=1)[:, None]).T)
    for k in 1, 5:
        assert last["known"][f"top-{k}"] == pytest.approx((order[:, :k] == labels[:, None]).any(1).mean())


@pytest.mark.parametrize("key", ["pairs", "retrieval", "classification"])
def test_a_missing_validation_set_fails_at_start_up(key, folder, tmp_path):
    keys = [f"validation.{key}=['{tmp_path / 'absent'}']", "layout.head_ranks=1"]
    said = refused(*training(folder / "data", tmp_path / "run", *keys), ranks=3)
    assert [line for line in said.splitlines() if line.startswith("error: ") and "absent" in line], said
    assert not metrics(tmp_path / "run")
