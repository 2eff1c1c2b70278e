"""A file that ends in a classifier: the warning, and the ways to its pooled features."""

from types import SimpleNamespace

import pytest
import timm
import torch
from exported_models import SIZE, embedded, import_model, normalised, random_pictures, training
from harness import refused, run, throng
from networks import IMAGENET, build
from torch import nn
from torch.nn import functional
from torchvision.models import resnet

WARNING = "classifier's logits"
DROP = "backbone.drop_classifier=true"
ONE_STILL_STEP = ["train.max_steps=1", "optimizer.lr=0", "backbone.freeze_norm_stats=true", f"data.size={list(SIZE)}"]


def small_resnet(classes):
    torch.manual_seed(1)
    return timm.create_model("resnet18", num_classes=classes, layers=(1, 1, 1, 1), channels=(64, 8, 8, 32)).eval()


def small_classifier():
    torch.manual_seed(1)
    features = nn.Conv2d(3, 8, 4, stride=4), nn.BatchNorm2d(8), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*features, nn.Linear(8, 1000)).eval()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """For each kind of file: its path, the options that frame its pictures, and its pooled features."""
    folder = tmp_path_factory.mktemp("logits")
    data, pixels, _ = random_pictures(folder)
    torch.save(small_resnet(1000).state_dict(), folder / "resnet.pt")
    import_model(f"{__file__}:small_classifier", folder / "graph.pt2", "--size", *SIZE, "--keep-classifier")
    with torch.no_grad():
        of_resnet = small_resnet(1000).forward_features(normalised(pixels, *IMAGENET)).mean((2, 3))
        of_graph = small_classifier()[:-1](normalised(pixels))
    return SimpleNamespace(
        data=data,
        pixels=pixels,
        native=(folder / "resnet.pt", ["--input-size", "32,24"], functional.normalize(of_resnet)),
        exported=(folder / "graph.pt2", [], functional.normalize(of_graph)),
    )


@pytest.mark.parametrize("kind", ["native", "exported"])
def test_logits_bring_a_warning_whose_cure_gives_the_pooled_features(kind, files, tmp_path):
    model, options, pooled = getattr(files, kind)
    embedding = ["embed", "--model", model, *options, "--data", files.data, "--out", tmp_path / "e.npy", "--force"]
    training_job = training(files.data, model, tmp_path / "run", *ONE_STILL_STEP)
    teaching = training(files.data, "", tmp_path / "student", *ONE_STILL_STEP, f"distil.teacher={model}")
    teaching += ["backbone.widths=[8]", "backbone.depths=[1]", "distil.size=[32,24]"]
    for command, cure in (
        (embedding, "--pooled"),
        (training_job, "backbone.fc = false"),
        (teaching, "distil.pooled = true"),
    ):
        said = run(*command).stderr
        assert WARNING in said and f"use {cure}." in said
        elsewhere = [] if command is embedding else [f"output={tmp_path / cure.split()[0]}"]
        assert WARNING not in run(*command, cure.replace(" ", ""), *elsewhere).stderr
    for source, more in (model, [*options, "--pooled"]), (tmp_path / "backbone.fc", []):
        torch.testing.assert_close(embedded(source, files.data, tmp_path / "e.npy", *more), pooled, atol=1e-5, rtol=0)


def test_a_graph_without_its_classifier_resumes_and_runs_in_pytorch(files, tmp_path):
    job = training(files.data, files.exported[0], tmp_path / "run", DROP)
    assert WARNING not in run(*job, "train.max_steps=1").stderr
    assert throng(*job)["resumed_from"] == 1
    assert throng("export", "--model", tmp_path / "run", "--out", tmp_path / "m.pt2")["dimensions"] == 8
    found = functional.normalize(torch.export.load(tmp_path / "m.pt2").module()(normalised(files.pixels)))
    torch.testing.assert_close(found, embedded(tmp_path / "run", files.data, tmp_path / "e.npy"), atol=1e-5, rtol=0)


def test_a_resnet_without_its_classifier_loads_strictly(files, tmp_path):
    in_torchvision = resnet.ResNet(resnet.BasicBlock, [1, 1, 1, 1])
    torch.save(in_torchvision.state_dict(), tmp_path / "start.pt")
    job = training(files.data, tmp_path / "start.pt", tmp_path / "run", DROP, *ONE_STILL_STEP)
    assert "without fc.weight and fc.bias" in run(*job).stderr
    assert "num_classes=0" in run("export", "--model", tmp_path / "run", "--out", tmp_path / "m.pt").stdout
    expected = embedded(tmp_path / "run", files.data, tmp_path / "e.npy")
    in_torchvision.fc = nn.Identity()
    for network in in_torchvision, timm.create_model("resnet18", num_classes=0, layers=(1, 1, 1, 1)):
        network.load_state_dict(torch.load(tmp_path / "m.pt"), strict=True)
        found = functional.normalize(network.eval()(normalised(files.pixels, *IMAGENET)))
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


def test_an_embedding_layer_is_no_classifier(files, tmp_path):
    for name, network in ("resnet", small_resnet(16)), ("ir", build("iresnet", SIZE, 16, widths=[8], depths=[1])):
        torch.save(network.state_dict(), tmp_path / f"{name}.pt")
        job = training(files.data, tmp_path / f"{name}.pt", tmp_path / name, *ONE_STILL_STEP)
        assert WARNING not in run(*job, DROP).stderr
        assert embedded(tmp_path / name, files.data, tmp_path / "e.npy").shape[1] == 16
    assert "is for a ResNet" in refused(*job, "backbone.fc=false")
    for model in tmp_path / "ir.pt", tmp_path / "resnet":
        assert "Leave out --pooled" in refused("export", "--model", model, "--pooled", "--out", tmp_path / "m.pt")
