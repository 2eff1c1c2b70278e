"""`throng audit`, with a model whose embedding is a picture's 6 x 6 averages, so that the right answer is known."""

import pickle
import re
import tarfile
from html.parser import HTMLParser

import h5py
import numpy as np
import pytest
import torch
from exported_models import save_plain
from harness import refused, run, throng
from pictures import encoded, samples, stored, write_files, write_tar
from PIL import Image
from planted import class_of, findings, pairs_of, plant

SIDE, CELLS = 72, 6
FORMULA, MARKUP = "=SUM(A1)", "<b onclick=x>007"


def drawing(identity, number):
    """An identity's pattern with noise of its own."""
    pattern = np.random.default_rng([1, identity]).normal(128, 45, (CELLS, CELLS, 3))
    cells = pattern + np.random.default_rng([2, identity, number]).normal(0, 22, pattern.shape)
    return encoded(Image.fromarray(cells.clip(0, 255).astype(np.uint8)).resize((SIDE, SIDE), Image.BICUBIC), "PNG")


def people(identities, numbers, prefix="id"):
    return {f"{prefix}{who}/{who}_{number}.png": drawing(who, number) for who in identities for number in numbers}


def packed(folder, files):
    throng("pack", write_files(folder.with_name(f"{folder.name}-files"), files), "--out", folder)
    return folder


class Study:
    def __init__(self, folder):
        self.folder = folder
        averages = torch.nn.Sequential(torch.nn.AvgPool2d(SIDE // CELLS), torch.nn.Flatten(), torch.nn.PReLU(init=1.0))
        self.model = save_plain(averages.eval(), folder / "averages.pt2", size=(SIDE, SIDE))
        self.planted = plant(people(range(40), range(12)), flipped_share=0.1, splits=3, copies=6)
        files = self.planted.files | {f"{FORMULA}/{number}.png": drawing(50, number) for number in range(6)}
        files |= {f"{MARKUP}/{number}.png": drawing(51, number) for number in range(6)}
        self.outliers = {f"{FORMULA}/@odd.png": drawing(60, 0), f"{MARKUP}/é.png": drawing(61, 0)}
        self.stray = {f"{FORMULA}/stray.png": drawing(51, 0)}  # it comes before the one in the right class
        self.data = packed(folder / "data", files | self.outliers | self.stray | people([70], [0]))
        shared = people([50], range(20, 28), "other") | {"other51/again.png": drawing(51, 3)}
        other = packed(folder / "other", people(range(80, 90), range(8), "other") | shared)
        images = [drawing(who, 30) for who in (70, *range(90, 97))]
        (folder / "test.bin").write_bytes(pickle.dumps((images, [False] * 4)))
        self.against = ["--against", other, folder / "test.bin"]
        self.out = folder / "audit"
        self.result = self.audit(self.out, *self.against)

    def audit(self, out, *options, data=None, **launch):
        return throng("audit", "--model", self.model, "--data", data or self.data, "--out", out, *options, **launch)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return Study(tmp_path_factory.mktemp("audit"))


def embedded(model, data, out):
    throng("embed", "--model", model, "--data", data, "--out", out)
    with h5py.File(out) as file:
        return file["embeddings"][:].astype(float), np.array([name.decode() for name in file["names"]])


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def test_every_planted_fault_is_found_and_nothing_else(study):
    wrong = {row["image"]: (row["other"], row["action"]) for row in findings(study.out, "mislabelled")}
    expected = study.planted.flipped | {f"'{name}": MARKUP for name in study.stray}
    assert {name: other for name, (other, _) in wrong.items()} == expected
    assert sum(action == "relabel" for _, action in wrong.values()) >= 0.9 * len(wrong)
    assert {row["image"].lstrip("'") for row in findings(study.out, "outlier")} == set(study.outliers)
    copies = findings(study.out, "duplicate")
    assert (copies[0]["image"], copies[0]["other"]) == (f"'{FORMULA}/stray.png", f"{MARKUP}/0.png")
    assert sorted(pairs_of(copies[1:], "image"), key=sorted) == sorted(study.planted.copies, key=sorted)
    twins = findings(study.out, "twin_classes")
    assert sorted(pairs_of(twins, "class"), key=sorted) == sorted(study.planted.splits, key=sorted)
    assert {row["action"] for row in twins} == {"merge"}
    assert {(row["image"], row["class"], row["other"]) for row in findings(study.out, "overlap")} == {
        ("", f"'{FORMULA}", "other: other50"),
        ("", MARKUP, "other: other51"),
        ("", "id70", "test: image 0"),
        (f"{MARKUP}/3.png", MARKUP, "other: other51/again.png"),
    }
    for kind, counts in study.result["findings"].items():
        assert counts["found"] == len(findings(study.out, kind))
    assert sorted(path.name for path in study.out.iterdir()) == ["findings.csv", "index.html"]


def test_scores_are_those_of_the_documented_formulas(study):
    rows, names = embedded(study.model, study.data, study.folder / "rows.h5")
    labels = np.array([class_of(name) for name in names])
    doubted = {row["image"].lstrip("'"): row for row in findings(study.out) if row["kind"] == "mislabelled"}
    trusted = ~np.isin(names, [*doubted, *study.outliers])
    members = {label: rows[trusted & (labels == label)] for label in set(labels)}
    for name, row in doubted.items():
        cosines = {label: float(rows[names == name][0] @ unit(each.sum(0))) for label, each in members.items()}
        own = cosines.pop(class_of(name))
        assert float(row["score"]) == pytest.approx(own - max(cosines.values()), abs=1e-5)

    def within(each):
        return ((each @ each.T).sum() - len(each) + 1) / (len(each) * (len(each) - 1) + 1)

    for row in findings(study.out, "twin_classes"):
        one, other = members[row["class"]], members[row["other"]]
        likeness = (one @ other.T).mean() / np.sqrt(within(one) * within(other))
        assert float(row["score"]) == pytest.approx(likeness, abs=1e-5)


@pytest.mark.parametrize(("ranks", "device"), [(3, {}), (2, {"THRONG_DEVICE": "simulated"})])
def test_ranks_and_devices_change_nothing(study, tmp_path, ranks, device):
    result = study.audit(tmp_path, *study.against, ranks=ranks, env=device)
    assert result["thresholds"] == study.result["thresholds"]
    for row, expected in zip(findings(tmp_path), findings(study.out), strict=True):
        assert float(row.pop("score")) == pytest.approx(float(expected.pop("score")), abs=2e-6)
        assert row == expected


def test_the_findings_mend_the_set(study, tmp_path):
    throng("pack", study.data, "--edits", study.out / "findings.csv", "--out", tmp_path / "clean")
    kept = samples(tmp_path / "clean")
    assert len(kept) == 40 * 12 - study.result["findings"]["mislabelled"]["drop"]
    assert len({sample.label for sample in kept}) == 40
    for sample in kept:
        truth = study.planted.flipped.get(sample.name, class_of(sample.name))
        assert sample.label.removesuffix("_again") == truth.removesuffix("_again")
    again = study.audit(tmp_path / "audit", data=tmp_path / "clean")
    assert sum(counts["found"] for counts in again["findings"].values()) == 0


class Tags(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href", "onclick")]

    def handle_data(self, data):
        self.text += data


def test_the_page_is_whole_and_names_stay_text(study):
    page = Tags((study.out / "index.html").read_text())
    assert not page.tags & {"script", "b", "link"}
    assert all(link.startswith(("data:image/jpeg;base64,", "#")) for link in page.links)
    assert len(page.links) > 20 * 9
    assert f"{MARKUP}/é.png has a cosine of" in page.text
    assert str(study.result["thresholds"]["mislabelled"]) in page.text
    cells = [value for row in findings(study.out) for name, value in row.items() if name != "score"]
    assert not any(re.match("[-=+@]", cell) for cell in cells)


def test_thresholds_can_be_set(study, tmp_path):
    scores = sorted(float(row["score"]) for row in findings(study.out, "mislabelled"))
    given = ["--mislabelled", (scores[4] + scores[5]) / 2, "--relabel", 2, "--outlier", -1, "--merge", 2]
    study.audit(tmp_path, *given, "--no-near-copies")
    assert [float(row["score"]) for row in findings(tmp_path, "mislabelled")] == scores[:5]
    assert {(row["kind"], row["action"]) for row in findings(tmp_path)} == {
        ("mislabelled", "drop"),
        ("duplicate", "drop"),
        ("twin_classes", "keep"),
    }
    assert [row["score"] for row in findings(tmp_path, "duplicate")] == ["1.000000"] * 4


def test_no_good_picture_is_lost_where_classes_share_pictures_or_are_mostly_strangers(study, tmp_path):
    large, small = people(range(10), range(20)), people(range(10, 14), range(3))
    again = {f"again_{name}": image for name, image in (large | small).items()}
    lone_copy = {"alone/copy.png": drawing(0, 0)}
    good = people([20], range(3))
    strangers = {f"id20/stranger_{number}.png": drawing(100 + number, 0) for number in range(4)}
    data = packed(tmp_path / "data", large | small | again | lone_copy | good | strangers)
    study.audit(tmp_path / "audit", data=data)
    throng("pack", data, "--edits", tmp_path / "audit/findings.csv", "--out", tmp_path / "clean")
    kept = [(sample.label.removeprefix("again_"), sample.image) for sample in samples(tmp_path / "clean")]
    assert sorted(kept) == sorted((class_of(name), image) for name, image in (large | small | good).items())


def test_a_collapsed_model_drops_only_exact_copies(study, tmp_path):
    layers = torch.nn.Sequential(torch.nn.AvgPool2d(SIDE // 2), torch.nn.Flatten(), torch.nn.Linear(12, 8))
    torch.nn.init.normal_(layers[2].weight, std=1e-3, generator=torch.Generator().manual_seed(0))
    torch.nn.init.ones_(layers[2].bias)
    model = save_plain(layers.eval(), tmp_path / "collapsed.pt2", size=(SIDE, SIDE))
    result = throng("audit", "--model", model, "--data", study.data, "--out", tmp_path)
    assert "agrees with few of the labels" in result["warnings"][0]
    assert [(row["kind"], row["score"]) for row in findings(tmp_path)] == [("duplicate", "1.000000")] * 4


def test_namesakes_are_told_apart_in_a_tiny_set(study, tmp_path):
    files = {"007/0.png": drawing(2, 0), "7/0.png": drawing(1, 0), "7/1.png": drawing(1, 1)}
    with tarfile.open(write_tar(tmp_path / "twice.tar", files), "a") as archive:
        archive.add(write_files(tmp_path, files) / "7/0.png", "7/0.png")
    throng("pack", tmp_path / "twice.tar", "--out", tmp_path / "twice")
    result = study.audit(tmp_path / "audit", data=tmp_path / "twice", ranks=3)
    assert result["thresholds"]["mislabelled"] is None
    (copy,) = findings(tmp_path / "audit")
    rows = [row for row, sample in stored(tmp_path / "twice") if sample.name == "7/0.png"]
    assert (copy["image"], copy["class"], int(copy["row"])) == ("7/0.png", "'7", max(rows))
    throng("pack", tmp_path / "twice", "--edits", tmp_path / "audit/findings.csv", "--out", tmp_path / "once")
    assert sorted((sample.name, sample.image) for sample in samples(tmp_path / "once")) == sorted(files.items())


def test_the_dominant_centre_picks_a_mixed_classes_identity(study, tmp_path):
    """One of id0's centres is at its own images, whereas its mean lies halfway to an identity that has joined them."""
    trained_on = people(range(16), range(7))
    deck = tmp_path / "deck.toml"
    deck.write_text(
        "augment.flip = 0\nhead = { sub_centres = 4, scale = 16 }\n"
        "train = { epochs = 5, batch = 16, precision = 'fp32' }\noptimizer = { lr = 1e-9, head_lr_factor = 1e7 }\n"
    )
    keys = [f"data.train={packed(tmp_path / 'data', trained_on)}", f"backbone.init={study.model}"]
    throng("train", deck, *keys, f"output={tmp_path / 'run'}")
    joined = {f"id0/joined_{number}.png": drawing(99, number) for number in range(7)}
    # A class in front makes its labels other than the checkpoint's.
    grown = packed(tmp_path / "grown", people([20], range(7), "a") | trained_on | joined)

    def doubted(out, *options):
        result = throng("audit", "--model", tmp_path / "run", "--data", grown, "--out", out, *options, ranks=2)
        rows = findings(out, "outlier") + findings(out, "mislabelled")
        return result["classes_with_sub_centres"], {row["image"] for row in rows}

    assert doubted(tmp_path / "dominant") == (16, set(joined))
    known, by_means = doubted(tmp_path / "means", "--no-sub-centres")
    assert known == 0
    assert by_means != set(joined)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--duplicate", "98"], "--duplicate 98 must be auto, or a number in [-1, 1]"),
        (["--memory", "1MiB"], "--memory 1.00 MiB is too little"),
        (["--against", "data"], "is the audited set"),
    ],
)
def test_bad_options_are_refused(study, tmp_path, options, message):
    arguments = ["audit", "--model", study.model, "--data", study.data, "--out", tmp_path, *options]
    assert message in refused(*arguments, cwd=study.folder)
    assert not list(tmp_path.iterdir())


def test_edited_findings_are_not_overwritten(study):
    before = (study.out / "findings.csv").read_bytes()
    assert "--force" in run("audit", "--model", study.model, "--data", study.data, "--out", study.out, status=2).stderr
    assert (study.out / "findings.csv").read_bytes() == before
