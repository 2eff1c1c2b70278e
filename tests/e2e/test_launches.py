"""How many launches the reference deck's step takes, counted on the simulated GPU."""

import json

import pytest
from devices import is_cuda_build
from harness import ROOT, run, throng

pytestmark = pytest.mark.skipif(is_cuda_build(), reason="only a build for CPUs has the simulated GPU")


def test_a_step_of_ir100_takes_at_most_1400_launches(tmp_path):
    """All of IR-100's layers, made narrow: from 32 channels up, no launch depends on a width or on the images' size."""
    network = ["backbone.arch=iresnet", "backbone.depths=[3,13,30,3]", "backbone.widths=[32,32,32,32]"]
    throng("synth", "--classes", 4100, "--images", 4100, "--size", 16, "--out", tmp_path / "data")
    data = [f"data.train={tmp_path / 'data'}", "data.size=16", "data.classes=4100", "data.images=4100"]
    head = "head.tile=64"  # 13 tiles, as when one GPU has all of WebFace42M's classes
    steps = ["train.batch=4", "train.micro_batch=4", "train.max_steps=2", f"output={tmp_path / 'run'}"]
    deck = ROOT / "inputs/webface42m.toml"
    done = run("train", deck, *network, *data, head, *steps, env={"THRONG_DEVICE": "simulated"})
    assert "fused BatchNorm kernels without a timing" in done.stderr
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["graphs"]
    convolutions, norms = 103, 154
    assert 3 * convolutions + 4 * norms < summary["launches_per_step"] <= 1400
