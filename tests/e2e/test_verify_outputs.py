"""`throng verify`: its thresholds, table and page, against NumPy on the embeddings that `embed` writes."""

import base64
import csv
import pickle
from html.parser import HTMLParser

import numpy as np
import pytest
from harness import refused, run, throng
from jobs import small_data, training
from pictures import pixels, samples, write_files

PAIRS = 403  # so that the folds are unequal
MISMATCHES = 201
ODD_NAME = "=1+1 <img src=x>&amp;.jpg"


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """A model, and random pairs both as a list and as a .bin, with their cosines."""
    folder = tmp_path_factory.mktemp("verify_outputs")
    throng(*training(small_data(folder / "data"), folder / "run", "train.max_steps=40"))
    throng("embed", "--model", folder / "run", "--data", folder / "data", "--flip", "--out", folder / "rows.npy")
    found, rows = samples(folder / "data"), np.load(folder / "rows.npy").astype(float)
    labels, random = np.array([each.label for each in found]), np.random.default_rng(0)
    same = np.arange(PAIRS) % 2 == 0
    first, second = np.triu_indices(len(found), 1)
    pairs = np.empty((PAIRS, 2), int)
    for kind in True, False:
        of_kind = np.stack([first, second], 1)[(labels[first] == labels[second]) == kind]
        pairs[same == kind] = random.permutation(of_kind)[: (same == kind).sum()]
    cosines = (rows[pairs[:, 0]] * rows[pairs[:, 1]]).sum(1)

    names = [f"{each.label}/{at}.jpg" for at, each in enumerate(found)]
    names[pairs[np.where(same, cosines, 2).argmin(), 0]] = ODD_NAME
    write_files(folder / "images", {name: each.image for name, each in zip(names, found, strict=True)})
    with open(folder / "list.csv", "w", newline="") as file:
        lines = [(names[a], names[b], int(kind)) for (a, b), kind in zip(pairs, same, strict=True)]
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(lines)
    images = [found[image].image for image in pairs.flat]
    (folder / "set.bin").write_bytes(pickle.dumps((images, same.tolist())))
    (folder / "few.bin").write_bytes(pickle.dumps((images[:24], same[:12].tolist())))
    return folder, [names[image] for image in pairs.flat], same, cosines


def verify(folder, *sets):
    return ["verify", "--model", folder / "run", "--images", folder / "images", "--pairs", *(folder / s for s in sets)]


def table(path):
    with open(path, newline="") as file:
        rows = list(csv.DictReader(file))
    return {column: np.array([row[column] for row in rows]) for column in rows[0]}


def fold_thresholds(same, cosines):
    """Each pair's fold and the threshold that is best on the other folds, from squared distances of 0 to 3.99."""
    folds = np.concatenate([[fold] * len(part) for fold, part in enumerate(np.array_split(same, 10))])
    tried = 1 - np.arange(400) * 0.01 / 2
    right = (cosines > tried[:, None]) == same
    return folds, np.array([tried[right[:, folds != fold].sum(1).argmax()] for fold in range(10)])


def best_tar(same, cosines, far):
    """The highest point of the whole ROC curve within the rate."""
    accepted = cosines >= np.append(cosines, 2)[:, None]
    return accepted[:, same].mean(1)[accepted[:, ~same].mean(1) <= far].max()


def verdicts(same, accepted):
    return [f"{str(a == s).lower()}_{'accept' if a else 'reject'}" for s, a in zip(same, accepted, strict=True)]


def test_the_table_has_each_pair_at_its_folds_threshold(case, tmp_path):
    folder, names, same, cosines = case
    result = throng(*verify(folder, "list.csv"), "--out", tmp_path / "pairs.CSV")
    folds, thresholds = fold_thresholds(same, cosines)
    assert result["threshold_cosine"] == pytest.approx(thresholds.mean())
    assert result["threshold"] == pytest.approx(2 - 2 * thresholds.mean())
    assert "tar" not in result

    found = table(tmp_path / "pairs.CSV")
    guarded = [f"'{name}" if name == ODD_NAME else name for name in names]
    assert (list(found["first"]), list(found["second"])) == (guarded[0::2], guarded[1::2])
    assert set(found["set"]) == {"list"}
    np.testing.assert_array_equal(found["fold"].astype(int), folds + 1)
    np.testing.assert_array_equal(found["same"].astype(int), same)
    np.testing.assert_allclose(found["cosine"].astype(float), cosines, atol=1e-5)
    np.testing.assert_allclose(found["threshold_cosine"].astype(float), thresholds[folds], atol=1e-9)
    assert list(found["verdict"]) == verdicts(same, cosines > thresholds[folds])
    right = np.char.startswith(found["verdict"], "true")
    assert len(set(found["verdict"])) == 4
    assert result["accuracy"] == pytest.approx(np.mean([right[folds == fold].mean() for fold in range(10)]))


class Cases(HTMLParser):
    """Of each case on a page: its line of text, and the pixels and the caption of its two pictures."""

    def __init__(self, path):
        super().__init__()
        self.cases, self.tag = [], None
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tag = tag
        if ("class", "case") in attributes:
            self.cases.append([])
        if tag == "img":
            self.cases[-1].append(pixels(base64.b64decode(dict(attributes)["src"].split("data:image/jpeg;base64,")[1])))

    def handle_data(self, text):
        if self.cases and (self.tag == "figcaption" or not self.cases[-1]):
            self.cases[-1].append(text)

    def handle_endtag(self, _):
        self.tag = None


def test_rates_and_the_worst_pairs_of_several_sets_on_several_ranks(case, tmp_path):
    folder, names, same, cosines = case
    outputs = ["--out", tmp_path / "pairs.csv", tmp_path / "worst.html", "--worst", 4]
    result = throng(*verify(folder, "list.csv", "set.bin"), "--far", "0.05,1e-2", "20%", *outputs, ranks=3)
    highest = np.sort(cosines[~same])[::-1]
    for one in result, *result["sets"].values():
        assert [entry["far"] for entry in one["at_far"]] == [0.05, 0.01, 0.2]
        assert one["at_far"][0].items() <= one.items()
        for entry in one["at_far"]:
            assert entry["tar"] == pytest.approx(best_tar(same, cosines, entry["far"]))
            assert entry["far_threshold_cosine"] == pytest.approx(highest[int(entry["far"] * MISMATCHES)], abs=1e-5)
    listed = result["sets"]["list"]
    assert (listed["at_far"][1]["tar"], listed["false_accepts"]) == (listed["TAR@FAR=1e-2"], 10)

    found = table(tmp_path / "pairs.csv")
    assert list(found["set"]) == ["list"] * PAIRS + ["set"] * PAIRS
    assert (found["first"][PAIRS], found["second"][PAIRS]) == ("image 0", "image 1")
    assert list(found["verdict"]) == 2 * verdicts(same, cosines > highest[10])
    accepted = found["cosine"].astype(float) > found["threshold_cosine"].astype(float)
    assert list(found["verdict"]) == verdicts(np.tile(same, 2), accepted)

    worst = [*np.argsort(np.where(same, cosines, 2))[:4], *np.argsort(np.where(same, 2, -cosines))[:4]]
    shown = Cases(tmp_path / "worst.html").cases
    assert [one[2::2] for one in shown[:8]] == [names[2 * pair : 2 * pair + 2] for pair in worst]
    assert shown[0][2] == ODD_NAME
    files = {name: pixels((folder / "images" / name).read_bytes()).astype(int) for name in set(names)}
    for pair, (text, first, _, second, _) in zip(2 * worst, shown, strict=True):
        assert float(text.split(",")[0]) == pytest.approx(cosines[pair], abs=1e-4)
        assert text.split(", ")[1].replace(" ", "_") == found["verdict"][pair]
        nearest = [min(files, key=lambda name: np.abs(files[name] - thumb).sum()) for thumb in (first, second)]
        assert nearest == names[2 * pair : 2 * pair + 2]


def test_a_rate_that_a_set_cannot_measure_gets_no_figure(case):
    folder = case[0]
    result = throng(*verify(folder, "few.bin", "set.bin"), "--far", "1e-2")
    for one in result, result["sets"]["few"]:
        assert (one["tar"], one["far_threshold_cosine"]) == (None, None)
    assert result["sets"]["set"]["tar"] == result["sets"]["set"]["TAR@FAR=1e-2"]
    done = run(*verify(folder, "few.bin"), "--far", "1e-3,0.5")
    assert (
        "warning: few cannot measure a FAR of 0.001: that takes at least 1000 mismatches, and it has 6" in done.stderr
    )
    assert "a FAR of 0.001 cannot be measured" in done.stdout and "3 of 6 mismatches pass" in done.stdout


def test_bad_rates_and_outputs_are_refused_and_nothing_is_lost(case, tmp_path):
    folder, old = case[0], tmp_path / "old.csv"
    old.write_text("old")
    assert "0.001 or 0.1%" in refused(*verify(folder, "few.bin"), "--far", "0,001")
    assert "must end in .csv" in refused(*verify(folder, "few.bin"), "--out", tmp_path / "pairs.txt")
    assert "one of the inputs" in refused(*verify(folder, "list.csv"), "--out", folder / "list.csv", "--force")
    assert "--force" in refused(*verify(folder, "few.bin"), "--out", tmp_path / "new.html", old)
    assert (list(tmp_path.iterdir()), old.read_text()) == ([old], "old")
    throng(*verify(folder, "few.bin"), "--out", old, "--force")
    assert len(table(old)["cosine"]) == 12
