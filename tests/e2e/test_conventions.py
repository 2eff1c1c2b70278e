"""What a weights file's shapes cannot tell is taken from its names, printed, and can be stated."""

import numpy as np
import pytest
import torch
from harness import refused, run, throng
from networks import SIZE, assert_gives, calibrated, embed, input_of, normalised, packed_pictures


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return packed_pictures(tmp_path_factory.mktemp("data"))


def saved(folder, state):
    torch.save(state, folder / "model.pth")
    return folder / "model.pth"


def under(prefix, network):
    return {prefix + name: value for name, value in network.state_dict().items()}


def test_wrappers_and_counters_may_stand_anywhere(data, tmp_path):
    network = calibrated("iresnet", data)
    state = {
        name.replace("layer1.0.", "layer1._orig_mod.0._checkpoint_wrapped_module."): value
        for name, value in under("module.", network).items()
    }
    state.update({f"module.{layer}total_ops": torch.zeros(1) for layer in ("", "layer2.", "layer2.0.conv1.")})
    assert_gives(embed(saved(tmp_path, state), data, tmp_path), network, input_of("iresnet", data))


def test_magfaces_names_mean_bgr_from_0_to_1(data, tmp_path):
    network = calibrated("iresnet", data)
    model = saved(tmp_path, {"state_dict": {**under("features.module.", network), "fc.weight": torch.ones(16, 3)}})
    rows = embed(model, data, tmp_path)
    assert_gives(rows, network, data.rgb.flip(1))
    assert "as MagFace's networks do" in run("export", "--model", model, "--out", tmp_path / "out.pt").stderr
    np.testing.assert_array_equal(embed(tmp_path / "out.pt", data, tmp_path), rows)
    wrapped = saved(tmp_path, {"epoch": 1, "state_dict": torch.load(tmp_path / "out.pt")})
    np.testing.assert_array_equal(embed(wrapped, data, tmp_path), rows)
    assert "Leave out --mean" in refused("export", "--model", tmp_path / "out.pt", "--out", "x.pt", "--mean", 0.5)


def test_a_stated_mean_and_std_are_in_the_order_red_green_blue(data, tmp_path):
    network = calibrated("iresnet", data)
    stated = ["--colour-order", "bgr", "--mean", "0.1,0.3,0.7", "--std", "0.2,0.4,0.9"]
    rows = embed(saved(tmp_path, network.state_dict()), data, tmp_path, *stated)
    assert_gives(rows, network, normalised(data.rgb, [0.1, 0.3, 0.7], [0.2, 0.4, 0.9]).flip(1))


@pytest.mark.parametrize(("prefix", "options"), [("backbone.", []), ("", ["--last-stride", 1])])
def test_a_last_stride_of_one_is_inferred_or_stated_and_kept(prefix, options, data, tmp_path):
    network = calibrated("resnet18", data)
    network.layer4[0].conv1.stride = network.layer4[0].downsample[0].stride = (1, 1)
    network.fc = torch.nn.Identity()
    neck = under("heads.bottleneck.0.", torch.nn.BatchNorm1d(512)) if prefix else {}
    model = saved(tmp_path, {**under(prefix, network), **neck})
    rows = embed(model, data, tmp_path, "--input-size", SIZE, *options)
    assert_gives(rows, network, input_of("resnet18", data))

    keys = [f"backbone.init={model}", f"data.size={SIZE}", "backbone.freeze_steps=1", "train.max_steps=1"]
    throng("train", data.deck, *keys, f"output={tmp_path / 'run'}", *["backbone.last_stride=1"] * bool(options))
    np.testing.assert_allclose(embed(tmp_path / "run", data, tmp_path), rows, atol=1e-5)
