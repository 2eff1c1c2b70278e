"""`throng ijb` on a small set in IJB's layout, against plain NumPy and PyTorch."""

import io
import itertools
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from exported_models import save_plain
from harness import ROOT, refused, run, shared, throng
from pictures import pixels

sys.path.append(str(ROOT / "tests" / "peers"))
from torch_networks import build, normalised  # noqa: E402

STANDARD = np.array(
    [38.2946 + 51.6963j, 73.5318 + 51.5014j, 56.0252 + 71.7366j, 41.5493 + 92.3655j, 70.7299 + 92.2041j]
)
TEMPLATES = 24


def aligned(image, landmarks):
    """As complex numbers, a similarity is z -> a z + b."""
    (a, b), *_ = np.linalg.lstsq(np.stack([landmarks[::2] + 1j * landmarks[1::2], np.ones(5)], 1), STANDARD, rcond=None)
    rows, columns = np.mgrid[:112, :112]
    source = (columns + 1j * rows - b) / a
    padded = np.pad(image.astype(float), ((1, 2), (1, 2), (0, 0)))
    x, y = np.clip(source.real + 1, 0, image.shape[1] + 1), np.clip(source.imag + 1, 0, image.shape[0] + 1)
    left, top = x.astype(int), y.astype(int)
    result = 0
    for down, right in itertools.product((0, 1), repeat=2):
        weight = (1 - abs(y - top - down)) * (1 - abs(x - left - right))
        result = result + weight[:, :, None] * padded[top + down, left + right]
    return np.round(result).astype(np.uint8)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Templates of four images in two media of unequal size. Template t shows subject t // 2."""
    root = tmp_path_factory.mktemp("ijb")
    (root / "meta").mkdir()
    (root / "loose_crop").mkdir()
    with zipfile.ZipFile(shared("data/lfw/unaligned.zip")) as archive:
        (listed,) = (name for name in archive.namelist() if name.endswith(".txt"))
        members = {Path(name).name: name for name in archive.namelist()}
        rows = [line.split() for line in io.TextIOWrapper(archive.open(listed))]
        faces = [(archive.read(members[Path(row[0]).name]), np.array(row[1:], float)) for row in rows]
    random = np.random.default_rng(1)
    images = []
    for number in range(4 * TEMPLATES):
        template = number % TEMPLATES
        content, landmarks = faces[(2 * (template // 2) + random.integers(6)) % len(faces)]
        (root / f"loose_crop/{number}.jpg").write_bytes(content)
        landmarks = (landmarks + random.normal(0, 2, 10)).round(2)
        images.append((template, number // TEMPLATES // 3, landmarks, round(random.uniform(0.1, 1), 2), content))

    def write(name, lines):
        (root / f"meta/ijbc_{name}").write_text("".join(f"{line}\n" for line in lines))

    write("name_5pts_score.txt", (f"{n}.jpg {' '.join(map(str, i[2]))} {i[3]}" for n, i in enumerate(images)))
    write("face_tid_mid.txt", (f"{n}.jpg {1000 - 7 * i[0]} {i[1] + 50}" for n, i in enumerate(images)))
    pairs = list(itertools.combinations(range(TEMPLATES), 2))
    write("template_pair_label.txt", (f"{1000 - 7 * a} {1000 - 7 * b} {int(a // 2 == b // 2)}" for a, b in pairs))
    for name, first, step in ("gallery_G1", 0, 4), ("gallery_G2", 2, 4), ("probe_mixed", 1, 2):
        lines = [f"{1000 - 7 * t},{t // 2},img/{t}.jpg" for t in range(first, TEMPLATES, step) for _ in range(2)]
        write(f"1N_{name}.csv", ["TEMPLATE_ID,SUBJECT_ID,FILENAME", *lines])

    torch.manual_seed(1)
    network = build("iresnet", 112, 32, [8, 8, 16, 16], [1, 1, 1, 1])
    inputs = normalised("iresnet", torch.tensor(np.stack([aligned(pixels(i[4]), i[2]) for i in images])))
    with torch.no_grad():
        for _ in range(30):
            network(inputs[::6])
        embeddings = (network.eval()(inputs) + network(inputs.flip(3))).numpy()
    torch.save(network.state_dict(), root / "model.pt")
    save_plain(network, root / "model.pt2", size=(112, 112))
    return root, images, pairs, embeddings


@pytest.mark.parametrize(
    ("model", "ranks", "by_score"), [("model.pt", 1, True), ("model.pt", 3, False), ("model.pt2", 1, True)]
)
def test_both_protocols_match_the_reference(made, model, ranks, by_score):
    root, images, pairs, embeddings = made
    template, media, _, score, _ = (np.array(column, object) for column in zip(*images, strict=True))
    weighted = embeddings * (score.astype(float)[:, None] if by_score else 1)
    pooled = np.stack([sum(weighted[(template == t) & (media == m)].mean(0) for m in (0, 1)) for t in range(TEMPLATES)])
    pooled /= np.linalg.norm(pooled, axis=1, keepdims=True)
    scores = np.array([pooled[a] @ pooled[b] for a, b in pairs])
    same = np.array([a // 2 == b // 2 for a, b in pairs])

    options = [] if by_score else ["--no-detector-score"]
    result = throng("ijb", "--model", root / model, "--root", root, *options, ranks=ranks)
    found = result["verification"]
    assert (result["images"], result["templates"], found["pairs"]) == (96, TEMPLATES, len(pairs))
    assert found["auc"] == pytest.approx((scores[same][:, None] > scores[~same]).mean(), abs=1e-3)
    ordered = same[np.argsort(-scores)]
    tar, far = np.cumsum(ordered) / same.sum(), np.cumsum(~ordered) / (~same).sum()
    corner = np.append(ordered[:-1] != ordered[1:], True) | (np.arange(len(pairs)) == 0)
    tar, far = np.append(0, tar[corner])[::-1], np.append(0, far[corner])[::-1]
    for power in range(1, 7):
        assert found[f"TAR@FAR=1e-{power}"] == pytest.approx(tar[np.argmin(abs(far - 10.0**-power))])

    to_gallery = pooled[1::2] @ pooled[::2].T
    places = (to_gallery > np.diag(to_gallery)[:, None]).sum(1)
    assert result["identification"]["mean_rank"] == pytest.approx(places.mean() + 1)
    for k in 1, 5, 10:
        assert result["identification"][f"R@{k}"] == pytest.approx((places < k).mean())


def test_a_narrower_network_can_take_the_middle_columns(made, tmp_path):
    root, images, pairs, _ = made
    torch.manual_seed(1)
    network = build("iresnet", (112, 96), 32, [4, 4, 4, 4], [1, 1, 1, 1])
    inputs = normalised("iresnet", torch.tensor(np.stack([aligned(pixels(i[4]), i[2])[:, 8:104] for i in images])))
    with torch.no_grad():
        for _ in range(30):
            network(inputs[::6])
        shots = (network.eval()(inputs) + network(inputs.flip(3))).view(4, TEMPLATES, -1)
    torch.save(network.state_dict(), tmp_path / "model.pt")
    pooled = torch.nn.functional.normalize(shots[:3].mean(0) + shots[3]).numpy()
    scores = np.array([pooled[a] @ pooled[b] for a, b in pairs])
    same = np.array([a // 2 == b // 2 for a, b in pairs])

    command = ["ijb", "--model", tmp_path / "model.pt", "--root", root, "--input-size", "112x96", "--no-detector-score"]
    found = throng(*command, "--centre-crop", 1)["verification"]
    assert found["auc"] == pytest.approx((scores[same][:, None] > scores[~same]).mean(), abs=1e-3)
    assert "stretched to 112 x 96. --centre-crop 1" in run(*command).stderr


@pytest.mark.parametrize(
    ("file", "change", "complaint"),
    [
        ("loose_crop/90.jpg", None, "90.jpg, row 91 of"),
        ("meta/ijbc_face_tid_mid.txt", "96.jpg 1000 50\n", "line 97"),
        ("meta/ijbc_template_pair_label.txt", "1000 5 0\n", "line 277: template 5 has no image"),
        ("meta/ijbc_name_5pts_score.txt", None, "must have one"),
    ],
)
def test_a_set_that_does_not_hold_together_is_refused(made, file, change, complaint, tmp_path):
    root = shutil.copytree(made[0], tmp_path / "set")
    if change:
        (root / file).write_text((root / file).read_text() + change)
    else:
        (root / file).unlink()
    assert complaint in refused("ijb", "--model", root / "model.pt", "--root", root, ranks=2)


def test_image_lists_in_two_orders_are_refused(made, tmp_path):
    root = shutil.copytree(made[0], tmp_path / "set")
    media = root / "meta/ijbc_face_tid_mid.txt"
    media.write_text("".join(sorted(media.read_text().splitlines(keepends=True))))
    assert "put them in one order" in refused("ijb", "--model", root / "model.pt", "--root", root)
