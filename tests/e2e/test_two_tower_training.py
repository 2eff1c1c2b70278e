"""Training two towers: against open_clip in one process, and against one rank."""

import io
import math
import shutil

import numpy as np
import open_clip
import pytest
import torch
from captioned import as_members, squares, training
from devices import bit_for_bit, is_cuda_build
from exported_models import import_model
from harness import refused, run, throng
from jobs import arrays, checkpoints, losses, metrics
from open_clip_train.optim import OptimizerCfg, create_optimizer
from open_clip_train.scheduler import cosine_lr
from pictures import write_tar
from PIL import Image
from two_towers import CLIP_CONFIG, description_of, import_config, open_clip_model

STEPS = 3


def packed(folder, drawn):
    write_tar(folder / "source.tar", as_members(drawn))
    throng("pack", folder / "source.tar", "--captions", "--out", folder / "packed")
    return folder / "packed"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return packed(tmp_path_factory.mktemp("squares"), squares())


def train_in_open_clip(model, loss_of):
    """Each step's loss and gradient norm."""
    files, captions = zip(*squares().values(), strict=True)
    preprocess = open_clip.image_transform(32, is_train=False)
    images = torch.stack([preprocess(Image.open(io.BytesIO(file))) for file in files])
    tokens = open_clip.tokenize(list(captions), context_length=16)
    optimiser = create_optimizer(model, OptimizerCfg(lr=1e-3, weight_decay=0.2, beta1=0.9, beta2=0.98, eps=1e-6))
    schedule = cosine_lr(optimiser, 1e-3, 1, STEPS)
    steps = []
    for step in range(STEPS):
        schedule(step)
        optimiser.zero_grad()
        loss = loss_of(*model.train()(images, tokens))
        loss.backward()
        steps.append((loss.item(), torch.nn.utils.get_total_norm([each.grad for each in model.parameters()]).item()))
        optimiser.step()
    return steps


def meaningful(name, tensor):
    """A softmax ignores the keys' bias. Its gradient is rounding alone, which Adam magnifies in either program."""
    return tensor.view(3, -1)[[0, 2]] if name.endswith("in_proj_bias") else tensor


@pytest.mark.parametrize("objective", ["clip", "siglip"])
def test_three_steps_equal_open_clips_on_one_rank_and_on_three(objective, data, clip_file, tmp_path):
    file = clip_file if objective == "clip" else import_config(CLIP_CONFIG, tmp_path / "biased.pt2", "--siglip")
    model = open_clip_model(file)
    start = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    steps = train_in_open_clip(model, open_clip.ClipLoss() if objective == "clip" else open_clip.loss.SigLipLoss())

    for ranks in 1, 3:
        output = tmp_path / f"on-{ranks}"
        throng(*training(data, file, output, f"objective={objective}"), ranks=ranks)
        np.testing.assert_allclose(
            [(line["loss"], line["gradient_norm"]) for line in metrics(output)], steps, rtol=1e-4
        )
        throng("export", "--model", output, "--out", output / "state.pt")
        state = torch.load(output / "state.pt")
        assert list(state) == list(start)
        for name, expected in model.state_dict().items():
            error, movement = (meaningful(name, each - expected).norm() for each in (state[name], start[name]))
            assert error <= 5e-3 * movement, name


SIGLIP = ["objective=siglip", "optimizer.kind=sgd", "optimizer.lr=0.002"]


@pytest.fixture(scope="module")
def noisy_file(tmp_path_factory):
    """A model with BatchNorm, dropout and drop-path."""
    vision = {"image_size": 32, "timm_model_name": "test_efficientnet", "timm_drop": 0.3, "timm_drop_path": 0.3}
    config = CLIP_CONFIG | {"vision_cfg": vision}
    return import_config(config, tmp_path_factory.mktemp("noisy") / "noisy.pt2", "--siglip")


@pytest.fixture(scope="module")
def held_at_once(data, noisy_file, tmp_path_factory):
    """Its run on one rank, in which nothing goes forward twice."""
    output = tmp_path_factory.mktemp("oracle") / "run"
    assert "twice" not in run(*training(data, noisy_file, output, *SIGLIP, "layout.wave=6")).stderr
    return output


def state_of(output):
    return arrays(checkpoints(output)[-1], expected="backbone/logit_bias")


def assert_alike(output, oracle):
    np.testing.assert_allclose(losses(output), losses(oracle), rtol=1e-5)
    state, expected = state_of(output), state_of(oracle)
    assert any("running_var" in name for name in expected)
    for name in expected:
        if name.startswith("backbone/") and "num_batches" not in name:
            values = [np.frombuffer(each[name], np.float32) for each in (state, expected)]
            np.testing.assert_allclose(*values, atol=2e-5, err_msg=name)


@pytest.mark.parametrize(("ranks", "wave"), [(1, 4), (4, 1)])
def test_micro_batches_that_go_forward_twice_change_nothing(ranks, wave, data, noisy_file, held_at_once, tmp_path):
    done = run(*training(data, noisy_file, tmp_path / "run", *SIGLIP, f"layout.wave={wave}"), ranks=ranks)
    assert "forward twice" in done.stderr
    assert_alike(tmp_path / "run", held_at_once)


@pytest.mark.skipif(is_cuda_build(), reason="only a build for CPUs has the simulated GPU")
@pytest.mark.parametrize(("operators", "device"), [("stock", "cpu"), ("fused", "simulated")])
def test_the_simulated_gpu_replays_what_one_rank_does(operators, device, data, noisy_file, held_at_once, tmp_path):
    """A CPU's fused kernels are not a GPU's. They round otherwise, so only the losses are compared across the two."""
    keys = [*SIGLIP, f"backbone.operators={operators}"]
    run(*training(data, noisy_file, tmp_path / "one", *keys, "layout.wave=6"), env={"THRONG_DEVICE": device})
    job = training(data, noisy_file, tmp_path / "run", *keys)
    assert throng(*job, ranks=2, env={"THRONG_DEVICE": "simulated"})["graphs"]
    assert_alike(tmp_path / "run", tmp_path / "one")
    np.testing.assert_allclose(losses(tmp_path / "run"), losses(held_at_once), rtol=1e-5)


@bit_for_bit
def test_a_resume_without_the_models_file_changes_no_bit(data, noisy_file, tmp_path):
    keys = ["objective=siglip", "train.batch=8", "train.max_steps=4", "augment.resized_crop=1"]
    throng(*training(data, noisy_file, tmp_path / "unbroken", *keys), ranks=2)
    model = shutil.copy(noisy_file, tmp_path / "gone.pt2")
    job = training(data, model, tmp_path / "run", *keys)
    throng(*job, "train.max_steps=2", ranks=2)
    model.unlink()
    assert throng(*job, ranks=2)["resumed_from"] == 2
    assert state_of(tmp_path / "run") == state_of(tmp_path / "unbroken")


def test_the_scale_is_clamped_and_long_captions_are_counted(clip_file, tmp_path):
    drawn = squares()
    drawn["0100"] = drawn["0100"][0], "a very " * 20 + "red square"
    job = training(packed(tmp_path, drawn), clip_file, tmp_path / "run", "contrastive.max_scale=5")
    assert throng(*job)["cut_captions"] == STEPS
    scales = [line["scale"] for line in metrics(tmp_path / "run")]
    assert math.isclose(scales[0], 1 / 0.07, rel_tol=1e-5)
    assert math.isclose(scales[1], 5, rel_tol=1e-5)


def test_a_set_without_captions_is_refused(clip_file, tmp_path):
    throng("synth", "--classes", 4, "--images", 24, "--size", 32, "--out", tmp_path / "faces")
    assert "--captions" in refused(*training(tmp_path / "faces", clip_file, tmp_path / "run"))


def test_a_deck_that_forgets_its_objective_is_refused(clip_file, data, tmp_path):
    assert 'objective = "clip"' in refused(*training(data, clip_file, tmp_path / "run", "objective=classes"))


def test_a_lock_on_the_idle_text_tower_is_refused(clip_file, data, tmp_path):
    job = training(data, clip_file, tmp_path / "run", "objective=classes", "backbone.lock=[transformer]")
    assert 'Did you mean "visual.transformer"' in refused("plan", *job[1:])


def test_exported_weights_remember_their_activation(tmp_path):
    quick = import_config(CLIP_CONFIG, tmp_path / "quick.pt2", "--arg", "force_quick_gelu=True")
    throng("export", "--model", quick, "--out", tmp_path / "quick.safetensors")
    source = f"open_clip:{tmp_path / 'tiny_quick.json'}"
    again = import_model(source, tmp_path / "again.pt2", "--weights", tmp_path / "quick.safetensors", "--side", "image")
    assert "force_quick_gelu=True" in description_of(again)["loads_into"]
