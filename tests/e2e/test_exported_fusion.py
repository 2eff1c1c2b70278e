"""The patterns of an exported graph that Throng's own kernels take, against LibTorch's operators and PyTorch."""

import re

import numpy as np
import pytest
import torch
from devices import is_cuda_build
from exported_models import SIZE, embedded, import_model, normalised, random_pictures, training
from harness import run
from jobs import arrays, checkpoints, losses
from torch import nn
from torch.nn import functional

WIDTH = 18
ON_ANY_DEVICE = {
    "BatchNorm": 6,
    "BatchNorm + ReLU": 5,
    "BatchNorm + sum": 1,
    "BatchNorm + sum + ReLU": 3,
    "linear": 5,
}
ON_A_CPU = {"1 x 1 convolution": 2, "3 x 3 convolution": 3, "attention": 1}


def convolution(**options):
    return nn.Conv2d(WIDTH, WIDTH, 3, **{"padding": 1, "bias": False} | options)


def norms(count, kind=nn.BatchNorm2d):
    made = nn.ModuleList(kind(WIDTH, momentum=0.3) for _ in range(count))
    for norm in made:
        for tensor in norm.weight, norm.bias, norm.running_mean, norm.running_var:
            tensor.data += torch.rand(WIDTH) - 0.5
    return made


class Taken(nn.Module):
    """Each form that is fused."""

    def __init__(self):
        super().__init__()
        self.norms, self.of_tokens = norms(4), norms(1, nn.BatchNorm1d)[0]
        self.bare = nn.BatchNorm1d(WIDTH, affine=False)
        self.wide, self.biased = convolution(), convolution(bias=True)
        self.point, self.shortcut = (nn.Conv2d(WIDTH, WIDTH, 1, bias=bias) for bias in (False, True))
        self.qkv, self.twice = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH, bias=False)
        self.frozen = nn.Linear(WIDTH, WIDTH).requires_grad_(False)

    def forward(self, x):
        y = self.norms[1](self.point(self.norms[0](self.wide(x)).relu_()))
        y += x
        y = y.relu_()
        shortcut = self.shortcut(y).relu_() * 2
        shortcut += self.norms[2](self.biased(y).relu_())
        y = shortcut.relu()
        y = (y + self.norms[1](self.wide(y))).relu()  # both are used a second time
        kept = self.norms[3]
        y = functional.batch_norm(y, kept.running_mean, kept.running_var, kept.weight, kept.bias).relu()

        tokens = self.twice(y.flatten(2).transpose(1, 2)[:, ::8])
        tokens = self.of_tokens(tokens.transpose(1, 2)).relu().transpose(1, 2)
        heads = self.qkv(tokens).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        z = functional.scaled_dot_product_attention(*heads, scale=0.7).transpose(1, 2).flatten(2).mean(1)
        z += self.frozen(z)  # which autograd allows, since no gradient needs the old z
        z = self.bare(self.twice(z)).relu()
        return (z + (z > 0)).sqrt(), y.mean((2, 3))  # the root hands the ReLU an infinite gradient for each zero


class NearMisses(nn.Module):
    """Each would come out wrong if it were fused whole."""

    def __init__(self):
        super().__init__()
        self.norms, self.channels_first = norms(7), norms(1, nn.BatchNorm1d)[0]
        self.untracked = nn.BatchNorm2d(WIDTH, track_running_stats=False)
        self.offset = nn.Parameter(torch.rand(WIDTH, 1, 1))
        odd = [{"dilation": 2}, {"groups": 2}, {"stride": 2}, {"padding": (1, 0)}]
        self.convolutions = nn.ModuleList(convolution(**options) for options in odd)
        self.convolutions.extend(nn.Conv2d(WIDTH, WIDTH, 1, **options) for options in [{"padding": 1}, *odd[1:3]])
        self.computed = nn.utils.parametrizations.weight_norm(nn.Linear(WIDTH, WIDTH))

    def forward(self, x):
        read_again = self.norms[0](x)
        maps = [read_again.relu() * read_again]
        sum_read_again = self.norms[1](x) + x
        maps += [sum_read_again.relu() * sum_read_again]
        maps += [self.norms[2](x).add(x, alpha=2).relu(), (self.norms[3](x) + self.offset).relu()]
        written = x * 2
        view = written[:, :5]
        written += self.norms[4](x)
        maps += [written.relu(), view]
        doubled = self.norms[5](x)
        maps += [(doubled + doubled).relu()]
        without_gradient = self.norms[6](x)
        with torch.no_grad():
            without_gradient = without_gradient.relu()
        maps += [without_gradient * x, *(layer(x) for layer in self.convolutions)]
        maps += [self.untracked(x).relu() if self.training else x]

        tokens = self.computed(x.flatten(2).transpose(1, 2)[:, :WIDTH])
        heads, attend = tokens[:, None], functional.scaled_dot_product_attention
        maps += [self.channels_first(tokens).relu()[:, None], attend(heads, heads, heads, is_causal=True)]
        maps += [attend(heads, heads, heads, torch.eye(WIDTH)), attend(heads[:, :, :5], heads, heads)]
        return [each.tanh().mean((2, 3)) for each in maps]


class Patterns(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, WIDTH, 3, stride=2, bias=False), norms(1)[0], nn.ReLU())
        self.taken, self.near_misses = Taken(), NearMisses()
        self.out = nn.LazyLinear(16)
        self(torch.rand(2, 3, *SIZE))

    def forward(self, images):
        x = self.stem(images)
        return self.out(torch.cat([*self.taken(x), *self.near_misses(x)], 1))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("patterns")


@pytest.fixture(scope="module")
def pictures(folder):
    return random_pictures(folder)


@pytest.fixture(scope="module")
def network(folder):
    torch.manual_seed(1)
    made = Patterns()
    torch.save(made.state_dict(), folder / "start.pt")
    import_model(f"{__file__}:Patterns", folder / "m.pt2", "--size", *SIZE, "--weights", folder / "start.pt")
    return made


@pytest.fixture(scope="module")
def trained(folder, pictures, network):
    """Takes one step of two micro-batches. Gives what the log says was fused, the loss, and each entry's move."""
    start, known = network.state_dict(), {}

    def step(*keys, device=None):
        if (keys, device) not in known:
            output = folder / f"run{len(list(folder.iterdir()))}"
            job = training(pictures[0], folder / "m.pt2", output, "train.max_steps=1", "train.micro_batch=6")
            rates = ["optimizer.lr=1", "optimizer.weight_decay=0"]
            log = run(*job, *rates, *keys, env=device and {"THRONG_DEVICE": device}).stderr
            line = "".join(re.findall(r"own kernels take these parts of \S+:(.*)", log))
            stored = arrays(checkpoints(output)[-1])
            moves = {
                name: np.frombuffer(stored[f"backbone/{name}"], np.float32) - value.numpy().ravel()
                for name, value in start.items()
                if value.is_floating_point() and "taken.norms.3.running" not in name  # which stay in the definition
            }
            counts = {name: int(count) for name, count in re.findall(r" ([^,]+?) \((\d+)\)", line)}
            known[keys, device] = counts, losses(output)[0][1], moves
        return known[keys, device]

    return step


def assert_same_step(fused, stock, tolerance):
    assert not stock[0]
    assert fused[1] == pytest.approx(stock[1], rel=tolerance / 10)
    for name, expected in stock[2].items():
        error = np.linalg.norm(fused[2][name] - expected)
        assert error <= tolerance * np.linalg.norm(expected) + 2e-7 * expected.size**0.5, name


STOCK = "backbone.operators=stock"


def test_a_step_fuses_what_it_may_and_moves_every_entry_alike(trained):
    assert trained()[0] == ON_ANY_DEVICE | ({} if is_cuda_build() else ON_A_CPU)
    assert_same_step(trained(), trained(STOCK), 1e-3)


@pytest.mark.skipif(is_cuda_build(), reason="only a build for CPUs has the simulated GPU")
def test_the_simulated_gpu_fuses_norms_and_linear_layers(trained):
    assert trained(device="simulated")[0] == ON_ANY_DEVICE
    assert_same_step(trained(device="simulated"), trained(STOCK), 1e-3)


def test_locked_weights_and_recomputation_change_nothing_else(trained):
    locks = "backbone.lock=[stem, taken.wide, taken.point, taken.qkv.weight, taken.norms.1.weight, taken.shortcut.bias]"
    fused = trained(locks, "backbone.recompute=true")
    assert fused[0] == trained()[0]
    assert_same_step(fused, trained(locks, STOCK), 1e-3)


def test_recomputation_repeats_a_fused_step_bit_for_bit(trained):
    np.testing.assert_equal(trained("backbone.recompute=true"), trained())


def test_sixteen_bits_stay_near_fp32(trained):
    fused = trained("train.precision=bf16")
    assert fused[0]["BatchNorm + sum + ReLU"] == ON_ANY_DEVICE["BatchNorm + sum + ReLU"]
    assert_same_step(fused, trained(STOCK), 0.3)


def test_the_evaluation_mode_is_pytorchs(folder, pictures, network):
    expected = functional.normalize(network.eval()(normalised(pictures[1])))
    found = embedded(folder / "m.pt2", pictures[0], folder / "e.npy")
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
