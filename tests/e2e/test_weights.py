"""Weights in and out, against PyTorch, safetensors, ONNX Runtime and TensorBoard."""

import argparse
import json
import os
import pickle
import zipfile

import h5py
import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.torch
import torch
import torchvision
from harness import refused, run, throng
from networks import NAMES, NETWORKS, SIZE, assert_gives, calibrated, embed, input_of, normalised, packed_pictures
from tensorboard.backend.event_processing import event_accumulator, event_file_loader


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return packed_pictures(tmp_path_factory.mktemp("data"))


def onnx_forward(path):
    """Takes RGB from 0 to 1, and prepares it as the metadata says."""
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    notes = session.get_modelmeta().custom_metadata_map
    assert (notes["input_size"], notes["colour_order"]) == (str(SIZE), "RGB")
    assert session.get_inputs()[0].shape == ["batch", 3, SIZE, SIZE]
    mean, std = json.loads(notes["mean"]), json.loads(notes["std"])
    return lambda rgb: session.run(None, {"input": normalised(rgb, mean, std).numpy()})[0]


def loaded_strictly(network, path):
    if path.suffix == ".pt":
        state = torch.load(path, weights_only=True)
        assert list(state) == list(network.state_dict())
    else:
        state = safetensors.torch.load_file(path)
    network.load_state_dict(state, strict=True)
    return network.eval()


@pytest.mark.parametrize("arch", NETWORKS)
def test_every_network_comes_in_and_goes_out(arch, data, tmp_path):
    original = calibrated(arch, data)
    torch.save(original.state_dict(), tmp_path / "in.pt")
    model = ("--model", tmp_path / "in.pt", "--input-size", SIZE)
    expected = embed(model[1], data, tmp_path, *model[2:])
    assert np.abs(expected[3] - expected[4]).max() > 1e-2
    assert_gives(expected, original, input_of(arch, data))

    for out in (tmp_path / "out.pt", tmp_path / "out.safetensors"):
        throng("export", *model, "--out", out)
        network = loaded_strictly(NETWORKS[arch](), out)
        torch.testing.assert_close(network.state_dict(), original.state_dict(), rtol=0, atol=0)
        assert_gives(expected, network, input_of(arch, data))
    throng("export", *model, "--out", tmp_path / "out.onnx")
    assert_gives(expected, onnx_forward(tmp_path / "out.onnx"), data.rgb)


class Callback:
    """Unpickling one makes a folder."""

    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (str(self.folder),)


def test_other_programs_files(data, tmp_path, monkeypatch):
    state = calibrated("adaface_ir", data).to(memory_format=torch.channels_last).half().state_dict()

    def under(prefix):
        return {prefix + name: tensor for name, tensor in state.items()}

    lightning = {
        "state_dict": {**under("model."), "head.kernel": torch.ones(16, 3)},
        "hyper_parameters": argparse.Namespace(arch="ir_18"),
        "callbacks": {argparse.Namespace: Callback(tmp_path / "executed")},
        "optimizer_states": [{"state": {0: {"momentum_buffer": torch.ones(3)}}}],
    }
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
    torch.save(lightning, tmp_path / "adaface.ckpt")
    torch.save(lightning, tmp_path / "legacy.ckpt", _use_new_zipfile_serialization=False)
    torch.save(under("module.net."), tmp_path / "cvlface.pt", pickle_protocol=pickle.HIGHEST_PROTOCOL)
    safetensors.torch.save_file(
        {n: t.contiguous() for n, t in under("model.net.").items()}, tmp_path / "hub.safetensors"
    )
    assert b"cuda:3" in zipfile.ZipFile(tmp_path / "adaface.ckpt").read("adaface/data.pkl")

    for name, order in {
        "adaface.ckpt": "BGR",
        "legacy.ckpt": "BGR",
        "cvlface.pt": "RGB",
        "hub.safetensors": "RGB",
    }.items():
        found = throng("export", "--model", tmp_path / name, "--out", tmp_path / "out.pt", "--force")
        assert (found["architecture"], found["colour_order"]) == ("adaface_ir", order)
        read = torch.load(tmp_path / "out.pt", weights_only=True)
        torch.testing.assert_close(read, state, rtol=0, atol=0, check_dtype=False)
    assert not (tmp_path / "executed").exists()


def event_scalars(folder, tag):
    accumulator = event_accumulator.EventAccumulator(str(folder), purge_orphaned_data=False)
    return [(event.step, event.value) for event in accumulator.Reload().Scalars(tag)]


def test_fine_tuning_from_frozen_weights_through_resumes(data, tmp_path):
    original = calibrated("adaface_ir", data)
    torch.save({f"net.{name}": tensor for name, tensor in original.state_dict().items()}, tmp_path / "init.pt")
    folder = tmp_path / "run"
    train = ("train", data.deck, f"output={folder}", f"backbone.init={tmp_path / 'init.pt'}", "backbone.freeze_steps=2")

    frozen = throng(*train, "train.max_steps=2", ranks=2)["checkpoint"]
    throng("export", "--model", folder, "--out", tmp_path / "frozen.pt")
    torch.testing.assert_close(torch.load(tmp_path / "frozen.pt"), original.state_dict(), rtol=0, atol=0)

    (tmp_path / "init.pt").unlink()
    os.remove(throng(*train, "train.max_steps=5")["checkpoint"])  # as if it had been killed after step 5
    watching = event_accumulator.EventAccumulator(str(folder)).Reload()
    assert throng(*train)["resumed_from"] == 2
    assert not np.allclose(embed(folder, data, tmp_path), embed(frozen, data, tmp_path), atol=1e-2)

    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    assert [line["gradient_norm"] > 0 for line in lines] == [False] * 2 + [True] * 6
    assert event_scalars(folder, "train/loss") == [(line["step"], np.float32(line["loss"])) for line in lines]
    assert [step for step, _ in event_scalars(folder, "seconds/forward")] == list(range(1, 9))
    assert [event.step for event in watching.Reload().Scalars("train/lr")] == list(range(1, 9))
    for path in folder.glob("events.out.tfevents.*"):
        assert next(event_file_loader.EventFileLoader(str(path)).Load()).file_version == "brain.Event:2"


def test_a_classifier_goes_out_whole_with_its_centres(data, tmp_path):
    folder = tmp_path / "run"
    recipe = ("backbone.arch=resnet18", f"data.size={SIZE}", "head.margin=softmax", "optimizer.lr=0.01")
    checkpoint = throng("train", data.deck, f"output={folder}", *recipe, "train.max_steps=2")["checkpoint"]
    expected = embed(folder, data, tmp_path)
    throng("export", "--model", folder, "--out", tmp_path / "m.pt", "--centres", tmp_path / "c.h5", ranks=2)
    throng("export", "--model", folder, "--out", tmp_path / "m.onnx", "--logits")
    np.testing.assert_array_equal(embed(tmp_path / "m.pt", data, tmp_path), expected)

    network = loaded_strictly(torchvision.models.resnet18(num_classes=3), tmp_path / "m.pt").requires_grad_(False)
    logits = network(input_of("resnet18", data))
    np.testing.assert_allclose(onnx_forward(tmp_path / "m.onnx")(data.rgb), logits, atol=1e-4)
    with h5py.File(tmp_path / "c.h5") as centres, h5py.File(checkpoint) as stored:
        assert list(centres["class_names"].asstr()) == NAMES
        np.testing.assert_array_equal(centres["embeddings"], network.fc.weight)
        np.testing.assert_array_equal(centres["biases"], network.fc.bias)
        np.testing.assert_allclose(centres["embeddings"], stored["head/centres"][:, :512], rtol=1e-6)
        np.testing.assert_allclose(centres["biases"], stored["head/centres"][:, 512], rtol=1e-6)
    network.fc = torch.nn.Identity()
    assert_gives(expected, network, input_of("resnet18", data))

    before = (tmp_path / "m.pt").read_bytes()
    assert "--force" in refused("export", "--model", folder, "--out", tmp_path / "m.pt")
    assert (tmp_path / "m.pt").read_bytes() == before
    assert "would be lost" in refused("export", "--model", folder, "--centres", checkpoint, "--force")
    run("synth", "--classes", 3, "--images", 12, "--size", SIZE, "--out", tmp_path / "other")
    both = ("--out", tmp_path / "n.pt", "--centres", tmp_path / "n.h5")
    assert "not the data set" in refused("export", "--model", folder, *both, "--data", tmp_path / "other")
    assert not list(tmp_path.glob("n.*"))
