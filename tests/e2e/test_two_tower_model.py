"""A model of two towers as a file and in a run: what trains, what is carried along, and what is written back."""

import json
import zipfile

import pytest
import torch
from captioned import as_members, squares, training
from devices import is_cuda_build
from harness import ROOT, refused, run, throng
from jobs import arrays, checkpoints, losses
from pictures import write_tar
from safetensors.torch import load_file
from two_towers import description_of, open_clip_model


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("squares")
    write_tar(folder / "source.tar", as_members(squares()))
    throng("pack", folder / "source.tar", "--captions", "--out", folder / "packed")
    return folder / "packed"


@pytest.fixture(scope="module")
def trained(data, siglip_file, tmp_path_factory):
    """A run with the settings that other tests leave at their defaults, and its log."""
    output = tmp_path_factory.mktemp("trained") / "run"
    keys = ["train.precision=bf16", "backbone.recompute=true", "train.ema=0.5", "optimizer.layer_decay=0.5"]
    return output, run(*training(data, siglip_file, output, "objective=siglip", *keys)).stderr


def exported(model, out):
    throng("export", "--model", model, "--out", out)
    return load_file(out) if out.suffix == ".safetensors" else torch.load(out, weights_only=True)


def changed_names(before, after):
    assert {name: tensor.shape for name, tensor in after.items()} == {name: each.shape for name, each in before.items()}
    return {name for name in before if not torch.equal(before[name], after[name])}


def test_open_clip_loads_the_trained_weights_strictly(trained, siglip_file, tmp_path):
    model = open_clip_model(siglip_file)
    start = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    for ending in "pt", "safetensors":
        state = exported(trained[0], tmp_path / f"state.{ending}")
        model.load_state_dict(state, strict=True)
        moved = changed_names(start, state)
        assert moved >= {"logit_scale", "logit_bias", "token_embedding.weight", "visual.bn1.running_mean"}
        assert moved >= {"visual.conv1.weight", "positional_embedding", "text_projection"}


def test_the_rate_falls_from_each_towers_own_output(trained):
    images, text = next(line for line in trained[1].splitlines() if "layer_decay" in line).split("In the text tower")
    assert images.endswith(" 1. ")
    assert (
        "token_embedding 0.125, transformer.resblocks.0 0.25, transformer.resblocks.1 0.5, text_projection 1." in text
    )


def test_an_exported_pt2_is_the_whole_model(trained, siglip_file, data, tmp_path):
    throng("export", "--model", trained[0], "--out", tmp_path / "again.pt2")
    assert not changed_names(
        exported(trained[0], tmp_path / "run.pt"), torch.export.load(tmp_path / "again.pt2").state_dict
    )
    with zipfile.ZipFile(tmp_path / "again.pt2") as archive:
        description = json.loads(archive.read("model/extra/throng.json"))
    for key in "text", "no_decay":
        assert description[key] == description_of(siglip_file)[key]

    shown = run("inspect", tmp_path / "again.pt2").stdout
    for part in "two towers", "image: ", "text: ", "a vocabulary of 49408", "16 tokens", "a learnt bias":
        assert part in shown

    for init in trained[0], tmp_path / "again.pt2":
        throng(*training(data, init, tmp_path / f"from-{init.stem}", "objective=siglip", "train.max_steps=1"))
    assert losses(tmp_path / "from-again") == losses(tmp_path / "from-run") != losses(trained[0])[:1]


def test_a_locked_image_tower_keeps_every_bit(data, siglip_file, tmp_path):
    keys = ["backbone.lock=[visual]", "backbone.freeze_norm_stats=true", "train.precision=fp16", "train.epochs=8"]
    log = run(*training(data, siglip_file, tmp_path / "run", *keys), ranks=2).stderr
    assert "no use for logit_bias" in log
    start = open_clip_model(siglip_file).state_dict()
    moved = changed_names(start, exported(tmp_path / "run", tmp_path / "state.pt"))
    assert moved == {name for name in start if not name.startswith("visual.")} - {"logit_bias"}


def test_another_objective_carries_the_text_side_along(clip_file, tmp_path):
    throng("synth", "--classes", 4, "--images", 24, "--size", 32, "--out", tmp_path / "faces")
    keys = ["objective=classes", "optimizer.spare=none", "train.max_steps=2"]
    log = run(*training(tmp_path / "faces", clip_file, tmp_path / "run", *keys)).stderr
    assert "carried along unchanged" in log
    assert "No gradient reaches" not in log
    start = open_clip_model(clip_file).state_dict()
    moved = changed_names(start, exported(tmp_path / "run", tmp_path / "state.pt"))
    assert moved == {name for name in start if name.startswith("visual.")}


@pytest.mark.skipif(is_cuda_build(), reason="only a build for CPUs has the simulated GPU")
def test_a_gpu_that_cuts_captions_does_not_replay_their_lengths(data, clip_file, tmp_path):
    keys = ["contrastive.cut_captions=always", "train.batch=4", "train.micro_batch=2", "train.max_steps=6"]
    for graphs in "true", "false":
        job = training(data, clip_file, tmp_path / graphs, *keys, f"train.graphs={graphs}")
        assert not throng(*job, env={"THRONG_DEVICE": "simulated"})["graphs"]
    states = [arrays(checkpoints(tmp_path / each)[-1], expected="backbone/logit_scale") for each in ("true", "false")]
    assert states[0] == states[1]


def test_planning_refuses_what_the_model_lacks(data, clip_file, tmp_path):
    def refusal(model, *keys):
        return refused("plan", *training(data, model, tmp_path / "run", *keys)[1:])

    assert "throng-import --siglip" in refusal(clip_file, "objective=siglip")
    assert "needs a text tower" in refusal(ROOT / "tests/golden/program.pt2")
    assert "native network" in refusal("")
