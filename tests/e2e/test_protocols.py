"""mAP, CMC, Market-1501's rules and In-Shop's sets, against a plain ranking in NumPy."""

import re
import subprocess

import h5py
import numpy as np
import pytest
from devices import is_cuda_build
from harness import ROOT, refused, run, throng
from jobs import DECK, metrics, small_data, training
from pictures import picture, write_files

GPU = {"THRONG_DEVICE": "" if is_cuda_build() else "simulated"}
BY_NAME = ["--label-from", r"name:^(-?\d+)_"]


def reference(queries, gallery, rules=True):
    """A side is (rows, identities, cameras). Without a gallery each query leaves itself out."""
    rows, identities, cameras = gallery or queries
    unit = [
        side.astype(np.float64) / np.linalg.norm(side.astype(np.float64), axis=1)[:, None]
        for side in (queries[0], rows)
    ]
    firsts, precisions, at_r = [], [], []
    for i, (query, who, camera) in enumerate(zip(unit[0], *queries[1:], strict=True)):
        order = np.argsort(-(unit[1] * query).sum(1), kind="stable")
        kept = np.arange(len(rows)) != (-1 if gallery else i)
        if rules:
            kept &= (identities != -1) & ~((identities == who) & (cameras == camera))
        places = np.flatnonzero(identities[order[kept[order]]] == who) + 1
        if len(places) and not (rules and who == 0):
            precision = np.arange(1, len(places) + 1) / places
            firsts.append(places[0])
            precisions.append(precision.mean())
            at_r.append(precision[places <= len(places)].sum() / len(places))
    found = {f"R@{k}": np.mean(np.array(firsts) <= k) for k in range(1, 51)}
    return {"queries": len(firsts), "mAP": np.mean(precisions), "MAP@R": np.mean(at_r), **found}


def check(found, wanted, tolerance=1e-12):
    curve = {f"R@{k}": share for k, share in enumerate(found.get("CMC", []), 1)}
    assert {"queries", "mAP", "MAP@R", "R@1", "R@5", "R@10", "R@20", "R@50"} <= found.keys() | curve.keys()
    for given in found, curve:
        common = wanted.keys() & given.keys()
        assert {key: given[key] for key in common} == pytest.approx({key: wanted[key] for key in common}, abs=tolerance)


def drawn(seed, count, lowest):
    """Identities from `lowest` to 24, in three cameras. Rows repeat across identities, so scores tie."""
    random = np.random.default_rng(seed)
    identities = random.integers(lowest, 25, count)
    centres = np.random.default_rng(0).standard_normal((26, 12))
    rows = (centres[identities] + random.standard_normal((count, 12))).astype(np.float32)
    rows[::7] = rows[1::7]
    return rows, identities, random.integers(1, 4, count)


QUERIES, GALLERY = drawn(1, 70, 0), drawn(2, 280, -1)
GALLERY[2][GALLERY[1] == QUERIES[1][0]] = QUERIES[2][0]  # so the first query's only matches are from its own camera


def market_names(side):
    return [
        f"{who:04}_c{camera}s1_{n:06}_00.jpg".replace("-001", "-1")
        for n, (_, who, camera) in enumerate(zip(*side, strict=True))
    ]


def saved(path, side, **arrays):
    with h5py.File(path, "w") as file:
        file.update(embeddings=side[0], labels=side[1], **arrays)
    return path


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    queries = saved(folder / "q.h5", QUERIES, names=market_names(QUERIES))
    return ["retrieve", "--queries", queries, "--gallery", saved(folder / "g.h5", GALLERY, names=market_names(GALLERY))]


def test_markets_rules_give_the_same_bits_on_any_ranks_and_device(named, tmp_path):
    found = throng(*named, "--cameras", "market", "--out", tmp_path / "n.h5", "-k", 280)
    wanted = reference(QUERIES, GALLERY)
    check(found["query_to_gallery"], wanted)
    assert found["queries_without_match"] == 70 - wanted["queries"] > (QUERIES[1] == 0).sum() > 0
    same = (QUERIES[1][:, None] == GALLERY[1]) & (QUERIES[2][:, None] == GALLERY[2]) & (GALLERY[1] > 0)
    distractors = (QUERIES[1] == 0).sum() + (GALLERY[1] == 0).sum()
    counts = {
        "cameras": 3,
        "same_camera_pairs": same.sum(),
        "junk": (GALLERY[1] == -1).sum(),
        "distractors": distractors,
    }
    assert found["rules"] == counts
    with h5py.File(tmp_path / "n.h5") as file:
        for ids, left_out in zip(file["ids"][:], same | (GALLERY[1] == -1), strict=True):
            assert sorted(ids) == [-1] * left_out.sum() + list(np.flatnonzero(~left_out))

    other = throng(*named, "--cameras", "market", "-k", 280, "--memory", "1MiB", ranks=3, env=GPU)
    assert (other["query_to_gallery"], other["rules"]) == (found["query_to_gallery"], counts)
    shallow = throng(*named, "--cameras", "market", "-k", 280, "--no-map")["query_to_gallery"]
    assert shallow == {key: value for key, value in found["query_to_gallery"].items() if key != "mAP"}


def test_cameras_from_arrays_or_a_pattern(named, tmp_path):
    arrays = {
        f"{side}_{name}": array
        for side, values in (("query", QUERIES), ("gallery", GALLERY))
        for name, array in zip(("features", "pids", "camids"), values, strict=True)
    }
    np.savez(tmp_path / "all.npz", **arrays)
    files = [
        "retrieve",
        "--queries",
        "all.npz:query_features",
        "--gallery",
        "all.npz:gallery_features",
        "--labels",
        "pids",
    ]
    assert "give --cameras array:camids" in run(*files, cwd=tmp_path).stderr
    for args in [*files, "--cameras", "array:camids"], [*named, "--cameras", r"name:_c(\d+)"]:
        check(throng(*args, "--distractors", "0000", cwd=tmp_path)["query_to_gallery"], reference(QUERIES, GALLERY))
    alone = throng(
        "retrieve",
        "--queries",
        saved(tmp_path / "g.h5", GALLERY, cameras=GALLERY[2]),
        "--cameras",
        "array",
        "--distractors",
        0,
    )
    check(alone["query_to_gallery"], reference(GALLERY, None))


def test_markets_names_without_a_rule_get_a_warning(named):
    assert "give --cameras market" in run(*named).stderr
    done = run(*named, "--cameras", "none")
    assert "inflates" not in done.stderr
    assert f"mAP {reference(QUERIES, GALLERY, rules=False)['mAP']:.4f}" in done.stdout


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--cameras", "msmt17"], "q.h5, row 0: --cameras msmt17 finds no camera in the name"),
        (["--cameras", "name:(c"], "is no regular expression"),
        (["--cameras", "array"], 'has no array "cameras"'),
        (["--cameras", "markt"], "is not one of market"),
    ],
)
def test_cameras_that_cannot_be_read_are_refused(named, options, complaint):
    assert complaint in refused(*named, *options)


def embedded(model, data, out):
    """The rows of a packed set, with the identity and camera that each one's name gives."""
    throng("embed", "--model", model, "--data", data, "--out", out)
    with h5py.File(out) as file:
        found = [re.search(r"(-?\d+)[_/]c?(\d)[^/]*$", name.decode()).groups() for name in file["names"]]
        return file["embeddings"][:], *np.array(found, dtype=int).T


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Market-1501's folders, packed, and a training set."""
    folder = tmp_path_factory.mktemp("market")
    for seed, name, side in (0, "query", QUERIES), (1000, "bounding_box_test", GALLERY):
        images = {image: picture(seed + n) for n, image in enumerate(market_names(side))}
        throng(
            "pack",
            write_files(folder / "market" / name, {**images, "Thumbs.db": b"?"}),
            *BY_NAME,
            "--out",
            folder / name,
        )
    small_data(folder / "train")
    return folder


def test_from_markets_folders_to_its_protocol_in_training_and_after(folder, tmp_path):
    sets = [f"validation.queries={folder / 'query'}", f"validation.gallery={folder / 'bounding_box_test'}"]
    job = [*training(folder / "train", tmp_path / "run", *sets), "layout.head_ranks=1"]
    assert "give validation.cameras=market" in run(*job, "train.max_steps=1", ranks=2).stderr
    said = run(*job, "train.max_steps=2", "validation.cameras=market", ranks=3, env=GPU).stderr
    assert "no longer counts" in said  # the best score under other rules
    assert f"{(GALLERY[1] == -1).sum()} images of identity -1 are junk" in said

    files = tmp_path / "q.h5", tmp_path / "g.h5"
    model = tmp_path / "run/checkpoint-00000002.h5"
    wanted = reference(
        embedded(model, folder / "query", files[0]), embedded(model, folder / "bounding_box_test", files[1])
    )
    check(
        throng("retrieve", "--queries", files[0], "--gallery", files[1], "--cameras", "market")["query_to_gallery"],
        wanted,
    )
    check(metrics(tmp_path / "run")[-1]["validation"]["query"], wanted, tolerance=1e-4)


def test_the_docs_way_from_in_shops_list(folder, tmp_path):
    # The gallery has items that the queries lack, so the two sets number their classes differently.
    rows = [(item, n, "query" if n < 2 and item % 3 else "gallery") for item in range(1, 13) for n in range(4)]
    names = [f"img/WOMEN/Dresses/id_{item:08}/{n}_front.jpg" for item, n, _ in [*rows, (99, 0, "train")]]
    write_files(tmp_path / "In-Shop", {name: picture(n) for n, name in enumerate(names)})
    lines = [
        f"{name:70} id_{item:08} {part}" for name, (item, _, part) in zip(names, [*rows, (99, 0, "train")], strict=True)
    ]
    listed = "\r\n".join([str(len(lines)), "image_name item_id evaluation_status", *lines, ""])
    write_files(tmp_path / "In-Shop", {"list_eval_partition.txt": listed.encode()})
    (commands,) = re.findall(
        r"^    for part in train query gallery.*?^    done$", (ROOT / "docs/retrieval.md").read_text(), re.M | re.S
    )
    subprocess.run(["bash", "-ec", commands], cwd=tmp_path, check=True)

    queries, gallery = tmp_path / "data/inshop/query", tmp_path / "data/inshop/gallery"
    keys = ["train.max_steps=1", f"validation.queries={queries}", f"validation.gallery={gallery}"]
    found = throng(*training(folder / "train", tmp_path / "run", *keys))
    sides = (embedded(found["checkpoint"], data, tmp_path / f"{data.name}.h5") for data in (queries, gallery))
    check(found["validation"]["query"], reference(*sides, rules=False), tolerance=1e-4)

    said = refused(*training(folder / "train", tmp_path / "other", *keys, f"validation.gallery={folder / 'query'}"))
    assert "name their classes alike" in said
    assert "finds no camera" in refused(
        *training(folder / "train", tmp_path / "other", *keys, "validation.cameras=market")
    )


def test_the_plan_counts_both_sets(folder):
    def peak(*keys):
        job = [DECK, f"data.train={folder / 'train'}", "backbone.embedding=2048", *keys]
        return throng("plan", *job, "--ranks", 1, "--device", "cpu")["peak_bytes"][0]

    queries = f"validation.queries={folder / 'query'}"
    large, small = (peak(queries, f"validation.gallery={folder / name}") for name in ("bounding_box_test", "query"))
    # The gallery's embeddings, and 210 rows more in the search's own copy and in the screen's three.
    assert large - small == pytest.approx(2048 * (280 * 4 + 210 * 11), rel=0.1)
    assert "needs validation.gallery" in refused("plan", DECK, queries)
