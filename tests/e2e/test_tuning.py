"""Frozen statistics, locking, decay by layer and the weights' average, against PyTorch's own steps."""

import fnmatch
from functools import partial

import h5py
import numpy as np
import pytest
import torch
from devices import bit_for_bit, is_cuda_build
from exported_models import SIZE, Noisy, Residual, normalised, random_pictures, save_plain, training
from harness import refused, run, throng
from jobs import arrays, checkpoints, losses, metrics
from networks import build
from timm.optim import Lamb, Lars
from torch import nn
from torch.nn import functional

STEPS, DIMENSIONS = 4, 16  # a GPU replays its graphs from the third step
LAYER_DECAY, EMA = 0.5, 0.75
TUNED = [f"train.epochs={STEPS}", f"optimizer.layer_decay={LAYER_DECAY}", f"train.ema={EMA}", "optimizer.clip=1"]
FROZEN = "backbone.freeze_norm_stats=true"
SIMULATED = {"THRONG_DEVICE": "simulated"}
OPTIMISERS = {
    "sgd": (0.01, partial(torch.optim.SGD, momentum=0.9)),
    "adamw": (0.002, partial(torch.optim.AdamW, eps=0.01)),
    "lars": (0.5, partial(Lars, momentum=0.9, trust_coeff=0.004)),
    "lamb": (0.002, partial(Lamb, eps=0.01, max_grad_norm=None)),
}


class Normed(nn.Module):
    """Has each kind of norm that can be frozen, and a spectral norm, whose buffers go on changing."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 4, stride=4), nn.BatchNorm2d(8))
        self.layer1, self.layer10 = Residual(8), Residual(8)
        self.instance = nn.InstanceNorm2d(8, affine=True, track_running_stats=True)
        self.out = nn.utils.spectral_norm(nn.Linear(8, DIMENSIONS))

    def forward(self, images):
        return self.out(self.instance(self.layer10(self.layer1(self.stem(images)))).square().mean((2, 3)))


class HandWritten(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 4, stride=4)
        self.register_buffer("centre", torch.zeros(8))

    def forward(self, images):
        x = self.stem(images).mean((2, 3))
        self.centre.lerp_(x.detach().mean(0), 0.1)
        return x - x.mean(0)


# How each is built, and the modules of each of its layers from the input on.
MODELS = {
    "ir": (
        lambda: build("iresnet", SIZE, DIMENSIONS, widths=[16, 16], depths=[2, 1]),  # wide enough for Winograd
        ["conv1 bn1 prelu", "layer1.0", "layer1.1", "layer2.0 bn2", "fc features"],
    ),
    "vit": (
        lambda: build("vit", SIZE, DIMENSIONS, widths=[32], depths=[2]),
        ["patch_embed pos_embed", "blocks.0", "blocks.1 norm mask_token", "feature"],
    ),
    "exported": (Normed, ["stem", "layer1", "layer10 instance", "out"]),
    "decomposed": (Normed, ["stem", "layer1", "layer10 instance", "out"]),
}


def is_under(name, patterns):
    return any(fnmatch.fnmatchcase(name, each) or name.startswith(f"{each}.") for each in patterns)


def stored(checkpoint, group):
    with h5py.File(checkpoint) as file:
        return {name: torch.tensor(array[()]) for name, array in file[group].items()}


class Bench:
    """The models' files, and runs of them in Throng and in PyTorch."""

    def __init__(self, folder):
        self.data, self.pixels, self.labels = random_pictures(folder)
        self.files = {name: folder / f"{name}.pt" for name in MODELS}
        for name in "ir", "vit":
            torch.save(self.network(name).state_dict(), self.files[name])
        save_plain(self.network("exported"), self.files["exported"].with_suffix(".pt2"))
        program = torch.export.load(self.files["exported"].with_suffix(".pt2")).run_decompositions({})
        torch.export.save(program, self.files["decomposed"].with_suffix(".pt2"))
        self.files |= {name: self.files[name].with_suffix(".pt2") for name in ("exported", "decomposed")}
        throng(*self.job("ir", folder / "unmoved", "sgd", "optimizer.lr=0", "train.max_steps=1"))
        with h5py.File(checkpoints(folder / "unmoved")[-1]) as file:
            self.centres = torch.tensor(file["head/centres"][:])

    @torch.no_grad()
    def network(self, name):
        """Its running statistics are neither the default ones nor a batch's."""
        torch.manual_seed(1)
        network = MODELS[name][0]()
        for _ in range(8):
            network(normalised(self.pixels))
        return network

    def job(self, name, output, kind, *keys):
        rate = OPTIMISERS[kind][0]
        optimiser = [f"kind={kind}", f"lr={rate}", "eps=0.01", "trust=0.004", f"head_lr_factor={0.01 / rate}"]
        plain = ["backbone.drop_path=0", "backbone.mask_ratio=0"] if name == "vit" else []
        keys = [*TUNED, f"data.size={list(SIZE)}", *plain, *(f"optimizer.{key}" for key in optimiser), *keys]
        return training(self.data, self.files[name], output, "optimizer.spare=none", *keys)

    def in_pytorch(self, name, kind, locks, frozen):
        """`locks` has each step's patterns. Returns the state dict, its average, and the gradients' norms."""
        network, layers = self.network(name).double(), MODELS[name][1]
        for module in network.modules():
            if frozen and hasattr(module, "running_mean"):
                module.eval()
        trainable = {key: each for key, each in network.named_parameters() if each.requires_grad}
        rate, make = OPTIMISERS[kind]
        groups = [
            {"params": [p for key, p in trainable.items() if is_under(key, layer.split())], "lr": rate * LAYER_DECAY**n}
            for n, layer in enumerate(reversed(layers))
        ]
        assert sum(len(group["params"]) for group in groups) == len(trainable)
        centres = self.centres.double().requires_grad_()
        for_head = OPTIMISERS[{"lars": "sgd", "lamb": "adamw"}.get(kind, kind)][1]
        optimisers = make(groups, lr=rate, weight_decay=0.1), for_head([centres], lr=0.01, weight_decay=0.1)
        average, norms = {key: each.clone() for key, each in network.state_dict().items()}, []
        for lock in locks:
            for key, parameter in trainable.items():
                parameter.requires_grad_(not is_under(key, lock))
                parameter.grad = torch.zeros_like(parameter) if parameter.requires_grad else None
            cosines = functional.normalize(network(normalised(self.pixels).double())) @ functional.normalize(centres).T
            functional.cross_entropy(8 * (cosines - 0.4 * functional.one_hot(self.labels)), self.labels).backward()
            norms.append(float(nn.utils.clip_grad_norm_(network.parameters(), 1)))
            for optimiser in optimisers:
                optimiser.step()
                optimiser.zero_grad()
            average = {key: EMA * average[key] + (1 - EMA) * each for key, each in network.state_dict().items()}
        return network.state_dict(), average, norms

    def assert_as_in_pytorch(self, output, name, kind, locks, frozen):
        state, average, norms = self.in_pytorch(name, kind, locks, frozen)
        np.testing.assert_allclose([line["gradient_norm"] for line in metrics(output)], norms, rtol=2e-3)
        start = self.network(name).state_dict()
        for group, wanted in ("backbone", state), ("backbone_average", average):
            found = stored(checkpoints(output)[-1], group)
            for key, expected in wanted.items():
                if "num_batches" in key and (group != "backbone" or key.startswith("instance")):
                    continue  # an average has no counters, and InstanceNorm's never counts
                if torch.equal(state[key], start[key].to(state[key].dtype)):
                    assert torch.equal(found[key], start[key]), key
                error, movement = (found[key] - expected).double().norm(), (expected - start[key]).double().norm()
                assert error <= 0.01 * movement + 2e-7 * expected.numel() ** 0.5, (group, key)


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return Bench(tmp_path_factory.mktemp("tuning"))


def locking(patterns):
    return f"backbone.lock={patterns}"


FRONT = ["conv1", "bn1", "prelu", "layer1.0"]
SCATTERED = ["layer1.1.conv1", "layer2.0.downsample", "layer*.prelu.weight", "*.bn3.bias", "fc"]
MICRO = "train.micro_batch=3"


@pytest.mark.parametrize(
    ("name", "kind", "lock", "keys", "launch"),
    [
        ("ir", "sgd", FRONT + SCATTERED, [FROZEN, MICRO], {"ranks": 2}),
        ("ir", "adamw", SCATTERED, [FROZEN, "backbone.operators=stock", "backbone.recompute=true"], {}),
        ("ir", "lars", [*FRONT, "layer1.1.bn1", "layer2.0.bn3"], [], {"env": SIMULATED}),  # locked, yet they move
        ("ir", "lamb", [], [FROZEN, MICRO, "layout.head_ranks=1"], {"env": SIMULATED, "ranks": 2}),
        ("vit", "adamw", ["pos_embed", "blocks.0.norm1.weight", "*.qkv.weight", "blocks.1.norm2"], [FROZEN], {}),
        ("exported", "sgd", ["stem", "layer1"], [FROZEN, MICRO], {"ranks": 2}),
        ("exported", "lamb", ["*.second.weight"], [FROZEN, "backbone.recompute=true"], {"env": SIMULATED}),
        ("exported", "adamw", ["layer1"], [], {}),
        ("exported", "sgd", ["*"], [FROZEN], {}),
        ("decomposed", "lars", [], [FROZEN], {}),
    ],
)
def test_every_entry_and_its_average_move_as_in_pytorch(name, kind, lock, keys, launch, bench, tmp_path):
    if "env" in launch and is_cuda_build():
        pytest.skip("only a build for CPUs has the simulated GPU")
    result = throng(*bench.job(name, tmp_path / "run", kind, locking(lock), *keys), **launch)
    assert "env" not in launch or result["graphs"]
    bench.assert_as_in_pytorch(tmp_path / "run", name, kind, [lock] * STEPS, FROZEN in keys)


@pytest.mark.parametrize(("name", "before", "after"), [("ir", FRONT, ["fc"]), ("exported", ["layer1"], ["stem"])])
def test_a_resume_may_change_the_lock(name, before, after, bench, tmp_path):
    """Adam's moments of what was locked start anew, and so does the correction of their bias."""
    job = bench.job(name, tmp_path / "run", "adamw", FROZEN, MICRO)
    throng(*job, locking(before), "train.max_steps=2")
    throng(*job, locking(after), "train.max_steps=3", "--accept-changes")
    throng(*job, locking(after), ranks=2)
    bench.assert_as_in_pytorch(tmp_path / "run", name, "adamw", [before] * 2 + [after] * 2, frozen=True)
    throng("export", "--model", tmp_path / "run", "--out", tmp_path / "state.pt")
    bench.network(name).load_state_dict(torch.load(tmp_path / "state.pt"), strict=True)


@bit_for_bit
def test_a_resume_and_validation_change_no_bit_of_the_average(bench, tmp_path):
    keys = ["train.precision=bf16", "train.micro_batch=6", "augment.erase=0.5"]
    throng(*bench.job("ir", tmp_path / "whole", "sgd", *keys), ranks=2)
    job = bench.job("ir", tmp_path / "broken", "sgd", *keys, f"validation.retrieval={bench.data}")
    throng(*job, "train.max_steps=2", ranks=2)
    throng(*job, ranks=2)
    whole, broken = (arrays(checkpoints(tmp_path / name)[-1]) for name in ("whole", "broken"))
    assert whole == broken
    assert whole["backbone_average/bn1.running_mean"] != whole["backbone/bn1.running_mean"]


def test_an_average_begins_late_from_the_present_weights_and_may_start_another_run(bench, tmp_path):
    job = bench.job("ir", tmp_path / "run", "sgd")
    before = stored(throng(*job, "train.ema=0", "train.max_steps=2")["checkpoint"], "backbone")
    last = throng(*job, "train.max_steps=3", "--accept-changes")["checkpoint"]
    after, average = stored(last, "backbone"), stored(last, "backbone_average")
    for key, found in average.items():
        torch.testing.assert_close(found, EMA * before[key] + (1 - EMA) * after[key], atol=1e-6, rtol=1e-6)
    keys = [f"backbone.init={tmp_path / 'run'}", "backbone.init_averaged=true", locking(["*"]), FROZEN]
    started = stored(throng(*bench.job("ir", tmp_path / "next", "sgd", *keys))["checkpoint"], "backbone")
    assert all(torch.equal(started[key], average[key]) for key in average)


def test_a_skipped_step_leaves_the_average_alone(bench, tmp_path):
    job = bench.job("ir", tmp_path / "run", "sgd", "train.precision=fp16", "train.loss_scale=8192")
    before = arrays(throng(*job, "train.max_steps=2")["checkpoint"])
    after = arrays(throng(*job, "train.max_steps=3", "head.scale=1000", "--accept-changes")["checkpoint"])
    assert [bool(line.get("skipped")) for line in metrics(tmp_path / "run")] == [False, False, True]
    assert after["backbone_average/fc.weight"] == before["backbone_average/fc.weight"] != before["backbone/fc.weight"]


def test_dropout_acts_under_frozen_statistics(bench, tmp_path):
    bench.files["noisy"] = save_plain(Noisy(), tmp_path / "noisy.pt2")
    for name, keys in ("noisy", []), ("ir", ["backbone.dropout=0.3"]):
        throng(*bench.job(name, tmp_path / name, "sgd", FROZEN, "optimizer.lr=0", *keys))
        assert np.abs(np.diff([loss for _, loss in losses(tmp_path / name)])).min() > 1e-4


def test_frozen_norms_in_sixteen_bits_follow_fp32(bench, tmp_path):
    for name, keys in ("exported", []), ("ir", ["backbone.operators=stock"]):
        throng(*bench.job(name, tmp_path / name, "sgd", FROZEN, "train.precision=bf16", *keys))
        expected = bench.in_pytorch(name, "sgd", [[]] * STEPS, frozen=True)[2]
        np.testing.assert_allclose([line["gradient_norm"] for line in metrics(tmp_path / name)], expected, rtol=0.05)


def test_what_cannot_be_frozen_or_locked_is_refused_by_name(bench, tmp_path):
    without_statistics = nn.Sequential(nn.Conv2d(3, 4, SIZE), nn.BatchNorm2d(4, track_running_stats=False))
    for network, said in (HandWritten(), '"centre"'), (without_statistics, "no running statistics"):
        bench.files["odd"] = save_plain(network, tmp_path / "odd.pt2")
        assert said in refused(*bench.job("odd", tmp_path / "run", "sgd", FROZEN))
    for pattern, said in ("layr2", '"layer2"'), ("*.running_var", "freeze_norm_stats"), ("fc,bn1", "[fc,bn1]"):
        assert said in refused(*bench.job("ir", tmp_path / "run", "sgd", locking(pattern)))


def test_the_log_and_the_plan_show_the_settings(bench, tmp_path):
    job = bench.job("ir", tmp_path / "run", "sgd", "train.max_steps=1")
    said = run(*job, locking("layer2")).stderr
    locked = list(bench.network("ir").layer2.parameters())
    assert f"{len(locked)} tensors of {sum(each.numel() for each in locked)} parameters" in said
    assert "conv1 0.0625, layer1.0 0.125, layer1.1 0.25, layer2.0 0.5, fc 1." in said
    planning = ["plan", *job[1:], "checkpoint.write=blocking", "data.size=224", "backbone.init="]
    variants = [], ["train.ema=0"], ["backbone.lock=[conv1, bn1, prelu, layer1]"]
    usual, without_average, with_lock = (throng(*planning, *keys) for keys in variants)
    assert usual["peak_bytes"][0] - without_average["peak_bytes"][0] == pytest.approx(4 * usual["parameters"], rel=0.01)
    assert with_lock["peak_bytes"][0] < 0.9 * usual["peak_bytes"][0]
    assert "BatchNorm would" in refused(*job, "train.micro_batch=5")
    assert "BatchNorm would" not in refused(*job, "train.micro_batch=5", FROZEN)
