"""Caption retrieval, `embed --side`, `search --text` and `classify`, against open_clip itself."""

import csv
import html
import shutil
from types import SimpleNamespace

import h5py
import numpy as np
import open_clip
import pytest
import torch
from devices import is_cuda_build
from harness import refused, run, throng
from jobs import metrics, newest_step, small_data, training
from open_clip_train.metrics import get_clip_metrics
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from two_towers import open_clip_model

SIMULATED = {"THRONG_DEVICE": "simulated"}
PLACES = [
    pytest.param({"ranks": 1}, id="one rank"),
    pytest.param({"ranks": 3}, id="three ranks"),
    pytest.param(
        {"ranks": 2, "env": SIMULATED},
        id="simulated",
        marks=pytest.mark.skipif(is_cuda_build(), reason="a CUDA build has no simulated GPU"),
    ),
]
CLASSES = ["bell", "cat", "kite", "old_car", "rose", "sea_lion", "tent", "wasp"]
TEMPLATES = ["a photo of a {}.", "{}", "the {} beside another {}, far away"]
NASTY = '=1+1, "<script>café</script>"'
LONG = "a very " * 20 + "long caption"
DECK = """
objective = "clip"
[augment]
flip = 0
[train]
epochs = 1
batch = 12
micro_batch = 4
precision = "fp32"
[optimizer]
kind = "adamw"
lr = 1e-3
[log]
every_steps = 1
"""


def make_captions(count):
    """Of many lengths. Many recur, some in another spelling of the same tokens."""
    chance = np.random.default_rng(1)
    words = [name.replace("_", " ") for name in CLASSES]
    distinct = [" ".join(chance.choice(words, chance.integers(1, 8))) for _ in range(count // 2)]
    captions = [distinct[at] for at in chance.integers(len(distinct), size=count)]
    return [NASTY, LONG, *(text.upper() if row % 3 == 0 else text for row, text in enumerate(captions[2:]))]


def encode_text(model, texts):
    with torch.no_grad():
        return model.encode_text(open_clip.tokenize(texts, model.context_length), normalize=True).numpy()


def encode_pairs(model, paths, captions):
    """Each distinct caption is embedded once, since rounding must not break the reference's ties either."""
    transform = open_clip.image_transform(model.visual.image_size, is_train=False)
    with torch.no_grad():
        images = model.encode_image(torch.stack([transform(Image.open(path)) for path in paths]), normalize=True)
    texts = sorted({text.lower() for text in captions})
    return images.numpy(), encode_text(model, texts)[[texts.index(text.lower()) for text in captions]]


def clip_metrics(images, texts):
    """A matrix product may round equal rows differently. On a grid of 2^-24 its sums are exact in double."""
    on_grid = [(torch.from_numpy(side).double() * 2**24).round() for side in (images, texts)]
    return get_clip_metrics(*on_grid, 1.0, retrieval_dtype="model")


def pack_pairs(folder, name, paths, captions):
    with open(folder / f"{name}.csv", "w", newline="", encoding="utf-8") as table:
        rows = zip((path.relative_to(folder) for path in paths), captions, strict=True)
        csv.writer(table, delimiter="\t").writerows([("filepath", "title"), *rows])
    throng("pack", folder / f"{name}.csv", "--captions", "--out", folder / name)
    return folder / name


def read_table(path):
    with open(path, newline="", encoding="utf-8-sig") as table:
        return list(csv.DictReader(table))


def embeddings_in(path):
    with h5py.File(path) as file:
        return file["embeddings"][()], [name.decode() for name in file["names"]]


@pytest.fixture(scope="module")
def given(tmp_path_factory, clip_file):
    """53 pictures in class folders, packed with captions, and what open_clip makes of both sides."""
    folder = tmp_path_factory.mktemp("zero_shot")
    chance = np.random.default_rng(0)
    for number in range(53):
        path = folder / "pictures" / CLASSES[number % len(CLASSES)] / f"{number:02}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(chance.integers(256, size=(3, 3, 3), dtype=np.uint8)).resize((32, 32)).save(path)
    paths = sorted((folder / "pictures").glob("*/*.png"))
    captions = make_captions(len(paths))
    model = open_clip_model(clip_file)
    images, texts = encode_pairs(model, paths, captions)
    (folder / "deck.toml").write_text(DECK)
    (folder / "templates.txt").write_text("\n".join(TEMPLATES).replace("{}", "{c}", 1))
    pairs = pack_pairs(folder, "pairs", paths, captions)
    return SimpleNamespace(
        folder=folder, pairs=pairs, paths=paths, captions=captions, model=model, images=images, texts=texts
    )


@pytest.fixture(scope="module")
def galleries(given, clip_file):
    files = {side: given.folder / f"{side}.h5" for side in ("image", "text")}
    for side, out in files.items():
        throng("embed", "--model", clip_file, "--data", given.pairs, "--side", side, "--out", out)
    return files


def train(given, model, output, *keys):
    data = f"data.train={given.pairs}"
    return ["train", given.folder / "deck.toml", data, f"backbone.init={model}", f"output={output}", *keys]


def test_the_files_of_both_sides_give_open_clips_embeddings_and_metrics(given, galleries):
    texts, names = embeddings_in(galleries["text"])
    assert names == given.captions
    np.testing.assert_allclose(texts, given.texts, atol=2e-6)
    np.testing.assert_allclose(embeddings_in(galleries["image"])[0], given.images, atol=2e-6)

    found = throng("retrieve", "--queries", galleries["image"], "--gallery", galleries["text"], "--paired")
    sides = {"image_to_text": found["query_to_gallery"], "text_to_image": found["gallery_to_query"]}
    for name, value in clip_metrics(given.images, given.texts).items():
        assert sides[name[:13]][name[14:]] == pytest.approx(value, abs=1e-12), name


def test_retrieve_warns_of_files_that_were_made_otherwise(given, galleries, tmp_path):
    other = shutil.copy(galleries["image"], tmp_path / "other.h5")
    with h5py.File(other, "r+") as file:
        file.attrs.modify("sources", "/photos\n")
        file.attrs.modify("flip", "true")
    args = ["retrieve", "--queries", galleries["text"], "--gallery"]
    assert "in one order" not in run(*args, galleries["image"], "--paired").stderr
    assert "the gallery from /photos. Unless those are in one order" in run(*args, other, "--paired").stderr
    assert "without and with --flip" in run(*args, galleries["image"], other).stderr


@pytest.mark.parametrize("place", PLACES[1:])
def test_equal_captions_get_equal_rows_in_any_batches(place, given, clip_file, tmp_path):
    args = ["--data", given.pairs, "--side", "text", "--batch", 3, "--out", tmp_path / "t.npy"]
    result = throng("embed", "--model", clip_file, *args, **place)
    assert (result["captions"], result["cut_captions"]) == (53, 1)
    rows = np.load(tmp_path / "t.npy")
    np.testing.assert_allclose(rows, given.texts, atol=2e-6)
    assert len(np.unique(rows, axis=0)) == len({text.lower() for text in given.captions}) < 30
    assert read_table(tmp_path / "t.npy.names.csv")[0]["name"] == "'" + NASTY


def test_a_text_file_gives_a_row_for_each_line(given, clip_file, tmp_path):
    (tmp_path / "lines.txt").write_text(f"{NASTY}\r\n\r\n  a cat \r\n", encoding="utf-16")
    args = ["embed", "--model", clip_file, "--side", "text", "--out", tmp_path / "t.h5", "--data"]
    assert "1 blank lines" in run(*args, tmp_path / "lines.txt", ranks=3).stderr
    rows, names = embeddings_in(tmp_path / "t.h5")
    assert names == [NASTY, "a cat"]
    np.testing.assert_allclose(rows, encode_text(given.model, names), atol=2e-6)

    shutil.copy(given.folder / "pairs.csv", tmp_path / "table.txt")
    assert "lists images, as in line 2" in refused(*args, tmp_path / "table.txt", "--force")


@pytest.mark.parametrize("place", PLACES)
def test_validation_gives_open_clips_metrics(place, given, clip_file, tmp_path):
    """Some images recur too, and the ranks' shares are uneven."""
    paths = [given.paths[row % 40] for row in range(53)]
    if not (repeats := given.folder / "repeats").exists():
        pack_pairs(given.folder, "repeats", paths, given.captions)
    keys = [f"validation.captions={repeats}", "validation.best_by=text_to_image_r@5", "train.max_steps=2"]
    result = throng(*train(given, clip_file, tmp_path, *keys), **place)

    start, _, end = metrics(tmp_path)
    expected = clip_metrics(given.images[[row % 40 for row in range(53)]], given.texts)
    assert start["step"] == 0
    assert start["validation"] == {"repeats": pytest.approx({"pairs": 53, **expected}, abs=1e-12)}
    assert end["validation"] != start["validation"]
    scores = [line["validation"]["repeats"]["text_to_image_R@5"] for line in (start, end)]
    assert (result["best"]["score"], result["best"]["step"]) == (max(scores), 2 * int(scores[1] > scores[0]))
    assert (tmp_path / "best.h5").exists()
    events = EventAccumulator(str(next(tmp_path.rglob("*tfevents*")).parent)).Reload()
    shown = events.Scalars("validation/repeats/image_to_text_mean_rank")
    assert (shown[0].step, shown[0].value) == (0, pytest.approx(expected["image_to_text_mean_rank"]))


def test_a_stop_breaks_the_validation_off(given, clip_file, tmp_path):
    args = train(given, clip_file, tmp_path, f"validation.captions={given.pairs}", "checkpoint.wall_minutes=0.001")
    assert "validation was broken off" in refused(*args, ranks=3, status=75)
    assert newest_step(tmp_path) == 0
    assert not any("validation" in line for line in metrics(tmp_path))


def test_captions_find_images(given, galleries, clip_file, tmp_path):
    queries = ["a rose", NASTY, "[cat,kite]", LONG]
    args = ["search", "--model", clip_file, "--gallery", galleries["image"], "-k", 3]
    args += [word for query in queries for word in ("--text", query)]
    result = throng(*args, "--out", tmp_path / "found.html", ranks=2)
    assert [found["query"] for found in result["results"]] == queries
    assert result["cut_captions"] == 1
    for found, scores in zip(result["results"], encode_text(given.model, queries) @ given.images.T, strict=True):
        assert [one["row"] for one in found["neighbours"]] == list(np.argsort(-scores)[:3])
        assert [one["score"] for one in found["neighbours"]] == pytest.approx(np.sort(scores)[::-1][:3], abs=1e-5)
    page = (tmp_path / "found.html").read_text()
    assert html.escape(NASTY) in page and "<script" not in page
    assert page.count("<img") == 12

    run(*args, "--out", tmp_path / "found.csv")
    assert read_table(tmp_path / "found.csv")[3]["query"] == "'" + NASTY


def test_an_image_finds_captions(given, galleries, clip_file, tmp_path):
    args = ["--gallery", galleries["text"], given.paths[5], "-k", 53, "--out", tmp_path / "found.html"]
    (found,) = throng("search", "--model", clip_file, *args)["results"]
    scores = [float(row.astype(float) @ given.images[5]) for row in given.texts]
    assert [one["name"] for one in found["neighbours"]] == [
        given.captions[row] for row in np.argsort(-np.array(scores), kind="stable")
    ]
    page = (tmp_path / "found.html").read_text()
    assert html.escape(NASTY) in page and "<script" not in page
    assert page.count("<img") == 1 and 'class="warning"' not in page


def test_search_refuses_other_weights_and_loose_words(galleries, siglip_file):
    args = ["search", "--model", siglip_file, "--gallery", galleries["image"], "--text"]
    assert "with different weights" in refused(*args, "a cat")
    assert "in quotes" in refused(*args, "a", "cat")


def zero_shot_scores(given, words, templates):
    """[images, classes]"""
    tokenizer = open_clip.SimpleTokenizer(context_length=given.model.context_length)
    fill = [lambda name, text=text: text.replace("{}", name) for text in templates]
    return given.images @ open_clip.build_zero_shot_classifier(given.model, tokenizer, words, fill).numpy()


@pytest.mark.parametrize("place", PLACES)
def test_classify_gives_open_clips_predictions(place, given, clip_file, tmp_path):
    data = given.folder / "pictures"
    if place["ranks"] == 3:
        throng("pack", data, "--out", data := tmp_path / "packed")
    args = ["--data", data, "--templates", given.folder / "templates.txt", "--batch", 5, "--out", tmp_path / "p.csv"]
    result = throng("classify", "--model", clip_file, *args, **place)

    scores = zero_shot_scores(given, [name.replace("_", " ") for name in CLASSES], TEMPLATES)
    own = np.array([CLASSES.index(path.parent.name) for path in given.paths])
    places = 1 + (scores > scores[np.arange(53), own, None]).sum(axis=1)
    assert (result["top1"], result["top5"]) == (np.mean(places == 1), np.mean(places <= 5))
    assert 0 < result["top1"] < result["top5"] < 1
    rows = read_table(tmp_path / "p.csv")
    assert [(row["name"], row["class"], row["prediction"], row["place"]) for row in rows] == [
        (f"{path.parent.name}/{path.name}", path.parent.name, CLASSES[best], str(place) if place <= 5 else "")
        for path, best, place in zip(given.paths, scores.argmax(axis=1), places, strict=True)
    ]
    assert [float(row["score"]) for row in rows] == pytest.approx(scores.max(axis=1), abs=1e-5)


def test_images_without_labels_get_predictions_alone(given, clip_file, tmp_path):
    """There are fewer distinct classes than ranks, and the one that repeats another never wins."""
    (tmp_path / "names.txt").write_text("kite\nold car\nKite\n")
    args = ["--data", given.pairs, "--class-names", tmp_path / "names.txt"]
    result = throng("classify", "--model", clip_file, *args, ranks=3)
    assert (result["top1"], result["labelled"], result["classes"]) == (None, 0, 3)
    scores = zero_shot_scores(given, ["kite", "old car"], ["a photo of a {}."])
    assert [one["prediction"] for one in result["predictions"]] == [["kite", "old car"][at] for at in scores.argmax(1)]
    assert [one["score"] for one in result["predictions"]] == pytest.approx(scores.max(axis=1), abs=1e-5)


def test_wordnet_folders_need_names(given, clip_file, tmp_path):
    for number, name in enumerate(CLASSES[:2]):
        shutil.copytree(given.folder / "pictures" / name, tmp_path / "val" / f"n0144076{number}")
    args = ["classify", "--model", clip_file, "--data", tmp_path / "val"]
    assert "--class-names" in refused(*args)
    (tmp_path / "names.txt").write_text("n01440761 cat\nn01440760 bell\n")
    best = zero_shot_scores(given, CLASSES[:2], ["a photo of a {}."])[:14].argmax(axis=1)
    run(*args, "--class-names", tmp_path / "names.txt", "--out", tmp_path / "p.csv")
    assert [(row["prediction"], row["words"]) for row in read_table(tmp_path / "p.csv")] == [
        (f"n0144076{at}", CLASSES[at]) for at in best
    ]


def test_class_names_are_checked_before_the_images_are_embedded(given, clip_file, tmp_path):
    (tmp_path / "names.txt").write_text("0,n01440764,tench\n1,n01443537,goldfish\n")
    args = ["classify", "--model", clip_file, "--data"]
    command = f"pipe:touch {tmp_path / 'read'}"
    assert "two columns" in refused(*args, command, "--class-names", tmp_path / "names.txt")
    assert "--class-names" in refused(*args, command, "--label-from", "none")
    assert not (tmp_path / "read").exists()

    photos = shutil.copytree(given.folder / "pictures" / "cat", tmp_path / "photos")
    (photos / "bad.png").write_bytes(b"no image")
    said = refused(*args, photos, "--on-bad", "skip")
    assert "--class-names" in said and "bad.png" not in said  # which the pass that embeds names
    (tmp_path / "names.txt").write_text("cat\ndog\n")
    done = run(*args, photos, "--on-bad", "skip", "--class-names", tmp_path / "names.txt", ranks=2)
    assert done.stderr.count("bad.png") == 1 and "skipped as bad: 1" in done.stdout


def test_what_has_no_text_is_refused_with_the_cure(given, galleries, clip_file, tmp_path):
    faces = small_data(tmp_path / "faces")
    said = refused(*train(given, clip_file, tmp_path / "no", f"validation.captions={faces}"), ranks=2)
    assert "has no captions. Pack its source with --captions" in said
    assert not metrics(tmp_path / "no")
    text = ["--side", "text", "--out", tmp_path / "t.h5"]
    assert "with --captions" in refused("embed", "--model", clip_file, "--data", faces, *text)

    one_tower = training(faces, tmp_path / "run", "train.max_steps=1")
    assert "needs a text tower" in refused(*one_tower, f"validation.captions={given.pairs}")
    run(*one_tower)
    for args in (
        ["embed", "--data", given.pairs, *text],
        ["search", "--gallery", galleries["image"], "--text", "a cat"],
        ["classify", "--data", faces],
    ):
        said = refused(*args, "--model", tmp_path / "run")
        assert "needs a text side" in said and "throng-import open_clip:" in said
