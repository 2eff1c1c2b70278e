"""Training exported towers: against PyTorch, and against one rank."""

import shutil

import numpy as np
import pytest
import timm
import torch
from devices import bit_for_bit, is_cuda_build
from exported_models import (
    SIZE,
    STEPS,
    Awkward,
    Branching,
    Noisy,
    embedded,
    exported_state,
    import_model,
    normalised,
    random_pictures,
    training,
)
from harness import run, throng
from jobs import arrays, checkpoints, losses, metrics
from torch.nn import functional

SIMULATED = {"THRONG_DEVICE": "simulated"}
needs_simulator = pytest.mark.skipif(is_cuda_build(), reason="only a build for CPUs has the simulated GPU")


def convnext():
    sizes = {"depths": (1, 1, 1, 1), "dims": (8, 8, 16, 16), "output_stride": 16}
    return timm.create_model("convnext_atto", num_classes=0, ls_init_value=1, **sizes)


def efficientnet():
    return timm.create_model("test_efficientnet", num_classes=0)


def swin():
    sizes = {"embed_dim": 8, "depths": (2, 1), "num_heads": (1, 2), "patch_size": 2, "window_size": 4}
    return timm.create_model("swin_tiny_patch4_window7_224", num_classes=0, img_size=SIZE, drop_path_rate=0, **sizes)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return random_pictures(tmp_path_factory.mktemp("pictures"))


def train_in_pytorch(network, centres, inputs, labels):
    optimiser = torch.optim.SGD([*network.parameters(), centres], lr=0.01, momentum=0.9, weight_decay=0.1)
    for _ in range(STEPS):
        cosines = functional.normalize(network(inputs.clone())) @ functional.normalize(centres).T
        functional.cross_entropy(8 * (cosines - 0.4 * functional.one_hot(labels)), labels).backward()
        optimiser.step()
        optimiser.zero_grad()


@pytest.mark.parametrize("build", [convnext, efficientnet, swin, Awkward, Branching])
def test_three_steps_move_every_entry_as_pytorch_does(build, pictures, tmp_path):
    data, pixels, labels = pictures
    torch.manual_seed(1)
    network = build()
    torch.save(network.state_dict(), tmp_path / "start.pt")
    source = build if isinstance(build, type) else f"{__file__}:{build.__name__}"
    model = import_model(source, tmp_path / "m.pt2", "--size", *SIZE, "--weights", tmp_path / "start.pt")
    throng(*training(data, model, tmp_path / "unmoved", "optimizer.lr=0", "train.max_steps=1"))
    throng(*training(data, model, tmp_path / "moved"))
    start = torch.load(tmp_path / "start.pt") | {"centres": exported_state(tmp_path / "unmoved")[1]}
    state, moved_centres = exported_state(tmp_path / "moved")

    centres = start["centres"].clone().requires_grad_()
    train_in_pytorch(network, centres, normalised(pixels), labels)
    for name, expected in {**network.state_dict(), "centres": centres.detach()}.items():
        if name == "mask":  # which holds minus infinity
            assert torch.equal(state[name], expected)
            continue
        movement = (expected - start[name]).double().norm()
        error = ((state | {"centres": moved_centres})[name] - expected).double().norm()
        assert error <= 2e-3 * movement + 1e-6 * expected.numel() ** 0.5, name

    network.load_state_dict(state, strict=True)
    expected = functional.normalize(network.eval()(normalised(pixels)))
    torch.testing.assert_close(embedded(tmp_path / "moved", data, tmp_path / "e.npy"), expected, atol=1e-5, rtol=0)


MICRO = ["train.micro_batch=3", "optimizer.lr=0.002"]


@pytest.fixture(scope="module")
def noisy(pictures, tmp_path_factory):
    """A model, and its run on one rank."""
    folder = tmp_path_factory.mktemp("noisy")
    model = import_model(Noisy, folder / "noisy.pt2", "--size", *SIZE)
    throng(*training(pictures[0], model, folder / "run", *MICRO))
    return model, folder / "run"


def weights(run_folder):
    stored = arrays(checkpoints(run_folder)[-1])
    names = [name for name in sorted(stored) if name.startswith("backbone/") and "num_batches" not in name]
    return np.concatenate([np.frombuffer(stored[name], np.float32) for name in names])


def assert_alike(run_folder, oracle):
    np.testing.assert_allclose(losses(run_folder), losses(oracle), rtol=1e-5)
    np.testing.assert_allclose(weights(run_folder), weights(oracle), atol=2e-6)


@pytest.mark.parametrize(("ranks", "head_ranks"), [(3, 0), (3, 1)])
def test_other_ranks_and_layouts_draw_the_same_numbers(ranks, head_ranks, noisy, pictures, tmp_path):
    throng(*training(pictures[0], noisy[0], tmp_path / "run", *MICRO, f"layout.head_ranks={head_ranks}"), ranks=ranks)
    assert_alike(tmp_path / "run", noisy[1])


def test_each_step_and_seed_draws_other_numbers(noisy, pictures, tmp_path):
    still = ["optimizer.lr=0", "train.micro_batch=12"]
    throng(*training(pictures[0], noisy[0], tmp_path / "run", *still))
    steps = [loss for _, loss in losses(tmp_path / "run")]
    assert np.abs(np.diff(steps)).min() > 1e-3


@bit_for_bit
def test_recomputation_and_a_resume_without_the_file_change_no_bit(noisy, pictures, tmp_path):
    model = shutil.copy(noisy[0], tmp_path / "gone.pt2")
    job = training(pictures[0], model, tmp_path / "run", *MICRO)
    throng(*job, "train.max_steps=1", "backbone.recompute=true")
    model.unlink()
    assert throng(*job, "backbone.recompute=true")["resumed_from"] == 1
    assert arrays(checkpoints(tmp_path / "run")[-1]) == arrays(checkpoints(noisy[1])[-1])


@pytest.mark.parametrize("keys", [["bf16"], ["fp16", "train.loss_scale=256"], ["bf16", "backbone.products=native"]])
def test_sixteen_bits_follow_fp32(keys, noisy, pictures, tmp_path):
    throng(*training(pictures[0], noisy[0], tmp_path / "run", *MICRO, f"train.precision={keys[0]}", *keys[1:]))
    lines, expected = metrics(tmp_path / "run"), metrics(noisy[1])
    for name in "loss", "gradient_norm":
        np.testing.assert_allclose([line[name] for line in lines], [line[name] for line in expected], rtol=0.03)
    assert losses(tmp_path / "run") != losses(noisy[1])


@needs_simulator
@pytest.mark.parametrize(("ranks", "keys"), [(1, ["backbone.recompute=true"]), (3, ["layout.head_ranks=1"])])
def test_the_simulated_gpu_replays_what_the_cpu_does(ranks, keys, noisy, pictures, tmp_path):
    result = throng(*training(pictures[0], noisy[0], tmp_path / "run", *MICRO, *keys), ranks=ranks, env=SIMULATED)
    assert result["graphs"]
    assert_alike(tmp_path / "run", noisy[1])


def test_validation_and_verify_score_the_evaluation_mode(noisy, pictures, tmp_path):
    data, source = pictures[0], pictures[0].with_name("source")
    names = sorted(path.relative_to(source) for path in source.glob("*/*"))
    pairs = [(one, other) for one in names for other in names if one < other][:60]
    (source / "pairs.txt").write_text("".join(f"{a} {b} {int(a.parent == b.parent)}\n" for a, b in pairs))
    keys = [f"validation.pairs=[{source / 'pairs.txt'}]", f"validation.images=[{source}]"]
    done = run(*training(data, noisy[0], tmp_path / "run", *MICRO, *keys))
    assert losses(tmp_path / "run") == losses(noisy[1]), done.stderr
    scores = metrics(tmp_path / "run")[-1]["validation"]
    verified = throng("verify", "--model", tmp_path / "run", "--pairs", source / "pairs.txt", "--images", source)
    assert verified["accuracy"] in [each.get("accuracy") for each in scores.values()]
