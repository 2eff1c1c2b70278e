"""Learning from a teacher, through the whole program. tests/mpi/distil_test.cpp checks the formulas."""

import shutil

import h5py
import numpy as np
import pytest
import torch
from devices import is_cuda_build
from exported_models import SIZE, Noisy, normalised, save_plain
from harness import refused, run, throng
from jobs import DECK, arrays, losses, metrics, small_data, training
from pictures import picture, write_files, write_tar
from PIL import Image

GENTLE = ["optimizer.lr=0.001", "optimizer.clip=0", "train.max_steps=4"]
ADA_DISTILL = ["objective=distil", "distil.loss=adadistill", "head.margin=arcface"]
ADDED = ["head.margin=cosface"]
ALONE = ["objective=distil", "head.margin=cosface", "head.scale=64", "head.sample_rate=1"]  # the head's defaults
NO_AUGMENTING = [f"augment.{name}=0" for name in ("flip", "crop", "low_res", "colour")]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return small_data(tmp_path_factory.mktemp("distillation") / "data")


@pytest.fixture(scope="module")
def teacher(data):
    """Its pictures and its embeddings differ from the student's in every way."""
    keys = ["data.size=[24,20]", "data.filter=bicubic", "data.mean=0.3", "backbone.bgr=true", "backbone.embedding=24"]
    throng(*training(data, data.with_name("teacher"), *keys, "train.max_steps=10"))
    return data.with_name("teacher")


def student(data, teacher, output, *keys):
    return training(data, output, f"distil.teacher={teacher}", *GENTLE, *keys)


@pytest.mark.parametrize("loss", [ALONE, ADDED, ADA_DISTILL], ids=["alone", "added", "adadistill"])
def test_a_student_is_one_run_on_any_ranks_and_resumes_exactly(loss, data, teacher, tmp_path):
    def train(name, *keys, **options):
        return throng(*student(data, teacher, tmp_path / name, *loss, *keys), **options)

    unbroken = train("one")
    train("resumed", "train.max_steps=2")
    assert arrays(train("resumed")["checkpoint"], "distil/map") == arrays(unbroken["checkpoint"], "distil/map")

    device = {} if is_cuda_build() else {"THRONG_DEVICE": "simulated"}
    assert train("three", f"layout.head_ranks={0 if loss is ALONE else 1}", ranks=3, env=device)["graphs"]
    np.testing.assert_allclose(losses(tmp_path / "three"), losses(tmp_path / "one"), rtol=1e-4)
    for line in metrics(tmp_path / "one"):
        weight = 1 if loss is ALONE else 8 if loss is ADDED else 0
        assert line["loss"] == pytest.approx(line.get("head_loss", 0) + weight * line["feature_loss"])


@pytest.fixture(scope="module")
def singles(tmp_path_factory):
    """32 classes of one image each: packed, and as Pillow's images."""
    folder = tmp_path_factory.mktemp("singles")
    files = {f"{i:02}/a.png": picture(i, "PNG", (40, 31)) for i in range(32)}
    throng("pack", write_files(folder / "images", files), "--out", folder / "data")
    return folder / "data", [Image.open(folder / "images" / name) for name in files]


def embeddings_in_training(teacher_file, data, output, *keys, **options):
    """Where each class has one image, an epoch of AdaDistill leaves the teacher's embeddings in the centres."""
    throng(*student(data, teacher_file, output, *ADA_DISTILL, *NO_AUGMENTING, "train.max_steps=2", *keys), **options)
    teacher_file.unlink()  # the student no longer needs it
    throng("export", "--model", output, "--centres", output / "centres.h5")
    with h5py.File(output / "centres.h5") as file:
        return file["embeddings"][:]


def test_the_teacher_sees_pictures_as_embed_shows_them(teacher, singles, tmp_path):
    weights = tmp_path / "teacher.safetensors"
    throng("export", "--model", teacher, "--out", weights)
    throng("embed", "--model", teacher, "--data", singles[0], "--out", tmp_path / "wanted.npy")
    found = embeddings_in_training(weights, singles[0], tmp_path / "run", "backbone.embedding=24", ranks=2)
    np.testing.assert_allclose(found, np.load(tmp_path / "wanted.npy"), atol=1e-5)


def test_an_exported_teacher_gives_pytorchs_embeddings(singles, tmp_path):
    network = Noisy().eval()
    keys = ["distil.mean=[0.4,0.5,0.6]", "distil.std=0.25", "distil.filter=lanczos", "distil.colour_order=bgr"]
    found = embeddings_in_training(save_plain(network, tmp_path / "m.pt2"), singles[0], tmp_path / "run", *keys)
    pixels = torch.tensor(np.stack([image.resize(SIZE[::-1], Image.LANCZOS) for image in singles[1]]))
    wanted = network(normalised(pixels, [0.4, 0.5, 0.6], 0.25).flip(1))
    np.testing.assert_allclose(found, torch.nn.functional.normalize(wanted).detach(), atol=1e-5)


def test_a_student_learns_from_unlabelled_images(teacher, tmp_path):
    files = {f"{i:03}.jpg": picture(i) for i in range(32)}
    folder = write_files(tmp_path / "flat", files)
    (tmp_path / "paths.txt").write_text("".join(f"flat/{name}\n" for name in files))
    captioned = write_tar(tmp_path / "shard.tar", dict(sorted((files | {f"{n[:3]}.txt": b"a" for n in files}).items())))
    for source in captioned, tmp_path / "paths.txt", folder:
        done = run("pack", source, "--label-from", "none", "--out", tmp_path / "data", "--force")
        assert "32 images of 1 classes" in done.stdout
        assert "warning" not in done.stderr
    job = student(tmp_path / "data", teacher, tmp_path / "run", "optimizer.lr=0.1", "train.max_steps=30")
    assert "has one class" in refused(*job, *ADA_DISTILL)
    throng(*job, *ALONE)
    assert losses(tmp_path / "run")[-1][1] < losses(tmp_path / "run")[0][1] / 3
    throng("export", "--model", tmp_path / "run", "--out", tmp_path / "student.pt")
    assert "no class centres" in refused("export", "--model", tmp_path / "run", "--centres", tmp_path / "centres.h5")


def test_a_resume_needs_the_same_teacher_wherever_it_is(data, teacher, tmp_path):
    moved = shutil.copytree(teacher, tmp_path / "moved")
    throng(*student(data, teacher, tmp_path / "run", "train.max_steps=1"))
    assert throng(*student(data, moved, tmp_path / "run", "train.max_steps=2"))["resumed_from"] == 1

    throng("train", moved / "resolved.toml", f"output={moved}", "train.max_steps=11")
    assert "is another model" in refused(*student(data, moved, tmp_path / "run"))
    assert throng(*student(data, moved, tmp_path / "run"), "--accept-changes")["resumed_from"] == 2


def test_the_same_weights_in_another_graph_are_another_teacher(data, tmp_path):
    stem = torch.nn.Conv2d(3, 4, 3)
    mean, largest = (
        save_plain(torch.nn.Sequential(stem, pool(1)), tmp_path / f"{pool.__name__}.pt2")
        for pool in (torch.nn.AdaptiveAvgPool2d, torch.nn.AdaptiveMaxPool2d)
    )
    throng(*student(data, mean, tmp_path / "run", "train.max_steps=1"))
    assert "is another model" in refused(*student(data, largest, tmp_path / "run"))


def test_a_teacher_that_cannot_be_used_is_named(data, teacher, tmp_path):
    assert "distil.teacher" in refused(*student(data, tmp_path / "none", tmp_path / "run"))
    assert "Leave out distil.size" in refused(*student(data, teacher, tmp_path / "run", "distil.size=32"))
    assert not (tmp_path / "run").exists()


def test_the_plan_holds_the_teacher(data, tmp_path):
    keys = ["data.size=64", "backbone.widths=[64,128]", "backbone.embedding=512", "train.batch=4", "train.max_steps=1"]
    large = throng(*training(data, tmp_path / "teacher", *keys))
    job = ["plan", DECK, f"data.train={data}", "--device", "cpu"]
    grown = throng(*job, f"distil.teacher={tmp_path / 'teacher'}")["peak_bytes"][0] - throng(*job)["peak_bytes"][0]
    assert 1.9 < grown / (4 * large["parameters"]) < 2.2  # the weights, and the copy from which they are loaded
