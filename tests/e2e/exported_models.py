"""Networks for the tests of exported towers, and how those tests import and train them."""

import sys

import h5py
import numpy as np
import timm
import torch
from harness import ROOT, throng
from pictures import encoded, write_files
from PIL import Image
from torch import nn
from torch.nn import functional

IMAGES, CLASSES, STEPS = 12, 4, 3
SIZE = (32, 24)


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1, bias=False) for _ in range(2))
        self.norm = nn.BatchNorm2d(width, momentum=0.3)

    def forward(self, x):
        y = self.second(functional.silu(self.norm(self.first(x))))
        y += x
        return y.relu_()


class Awkward(nn.Module):
    """Does much of what a graph may: tied, frozen and unused weights, writes to views and buffers, subgraphs."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, (5, 3), stride=2)
        self.blocks = nn.Sequential(Residual(8), Residual(8))
        self.mix = nn.utils.parametrizations.weight_norm(nn.Linear(8, 8))
        self.up, self.again = nn.Linear(8, 8), nn.Linear(8, 8)
        self.again.weight = self.up.weight
        self.frozen = nn.Linear(8, 8).requires_grad_(False)
        self.unused, self.detached = nn.Parameter(torch.ones(3)), nn.Parameter(torch.rand(8))
        self.standardised, self.spectral = timm.layers.StdConv2d(8, 8, 1), nn.utils.spectral_norm(nn.Linear(8, 8))
        self.register_buffer("mask", torch.tensor([0.0] * 7 + [-torch.inf]))
        self.gain = nn.Parameter(torch.tensor(1.5))
        self.register_buffer("order", torch.randperm(8))
        self.register_buffer("centre", torch.zeros(8))
        self.register_buffer("ramp", torch.linspace(0, 1, 8), persistent=False)

    def forward(self, images):
        early = self.up(self.stem(images.mul_(0.5)).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        x = self.standardised(self.blocks(early))
        x = x.reshape(x.shape[0] * 8, -1).clamp(max=float("inf")).mean(1).view(x.shape[0], 8) + early.amax((2, 3))
        if self.training:
            with torch.no_grad():
                self.centre.lerp_(x.mean(0), 0.25)
        with torch.autocast("cpu", enabled=False):
            x = self.frozen(self.mix(x - self.centre))
        x = self.spectral(x) + (x + self.mask).softmax(1)
        left, right = self.again(x).chunk(2, dim=1)
        out = x.new_zeros(x.shape[0], 10)
        out[:, :8] = torch.cat([left.tanh(), right], 1)[:, self.order] * self.ramp + self.detached.detach()
        out[:, 8:] = x.topk(2).values * self.gain + torch.arange(2)
        return out


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.taken, self.other = nn.Conv2d(3, 8, 4, stride=4), nn.Linear(8, 8), nn.Linear(8, 8)
        self.basis = nn.Parameter(torch.eye(8) + 0.1 * torch.rand(8, 8))

    def forward(self, images):
        x = self.stem(images).mean((2, 3)) @ self.basis.inverse()
        x = torch.cond(x.abs().sum() > 0, lambda x: self.taken(x), lambda x: x.cos(), (x,))
        return torch.cond(x.abs().sum() < 0, lambda x: x.sin(), lambda x: self.other(x), (x,))


class Noisy(nn.Module):
    """Has BatchNorm, and draws random numbers in every usual way."""

    def __init__(self):
        super().__init__()
        self.convolutions = nn.Sequential(nn.Conv2d(3, 8, 4, stride=4), Residual(8), nn.Dropout2d(0.2), Residual(8))
        self.convolutions.extend([nn.GroupNorm(2, 8), nn.InstanceNorm2d(8)])
        self.norm, self.qkv, self.out = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 16)

    def forward(self, images):
        x = self.convolutions(images).flatten(2).transpose(1, 2)
        query, key, value = self.qkv(self.norm(x)).unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        branch = functional.scaled_dot_product_attention(query, key, value, dropout_p=0.1 * self.training)
        branch = branch.transpose(1, 2).flatten(2)
        branch = branch.masked_fill(torch.arange(8) == 3, torch.finfo(branch.dtype).min).softmax(2)[:, :, [*range(8)]]
        if self.training:
            branch = branch * x.new_empty(x.shape[0], 1, 1).bernoulli_(0.8) / 0.8 + 0.1 * torch.randn_like(x)
        return self.out(functional.dropout(x + branch, 0.1, self.training).mean(1))


def import_model(source, out, *options):
    """Runs throng-import in this process, where PyTorch is already loaded."""
    sys.path.append(str(ROOT / "import"))
    from throng_import import cli

    source = source if isinstance(source, str) else f"{__file__}:{source.__name__}"
    assert cli.main([source, "--out", str(out), *map(str, options)]) == 0
    return out


def save_plain(module, out, *, batch=2, free=(0,), size=SIZE):
    """As a user does, without throng-import."""
    shapes = ({axis: torch.export.Dim.DYNAMIC for axis in free},)
    torch.export.save(torch.export.export(module, (torch.randn(batch, 3, *size),), dynamic_shapes=shapes), out)
    return out


def random_pictures(folder, size=SIZE):
    """A packed set, and its pixels and labels in the order of its rows."""
    random = np.random.default_rng(1)
    pixels = (random.random((IMAGES, *size, 3)) * random.random((IMAGES, 1, 1, 3)) * 255).astype(np.uint8)
    labels = np.arange(IMAGES) * CLASSES // IMAGES
    files = {f"{labels[row]}/{row:02}.png": encoded(Image.fromarray(pixels[row]), "PNG") for row in range(IMAGES)}
    throng("pack", write_files(folder / "source", files), "--out", folder / "packed")
    return folder / "packed", torch.tensor(pixels), torch.tensor(labels)


def normalised(pixels, mean=0.5, std=0.5):
    return ((pixels / 255 - torch.tensor(mean)) / torch.tensor(std)).permute(0, 3, 1, 2).contiguous()


def training(data, model, output, *keys):
    """A step takes all the images, so their order is of no account."""
    deck = output.with_name("deck.toml")
    deck.write_text(
        f"augment.flip = 0\nhead.scale = 8\n[train]\nepochs = {STEPS}\nbatch = {IMAGES}\nprecision = 'fp32'\n"
        "[optimizer]\nschedule = 'constant'\nlr = 0.01\nclip = 0\nweight_decay = 0.1\n"
    )
    return ["train", deck, f"data.train={data}", f"backbone.init={model}", f"output={output}", *keys]


def exported_state(run):
    """The state dict and the class centres."""
    throng("export", "--model", run, "--out", run / "state.pt", "--centres", run / "centres.h5")
    with h5py.File(run / "centres.h5") as file:
        return torch.load(run / "state.pt"), torch.tensor(file["embeddings"][:])


def embedded(model, data, out, *options, **launch):
    """Of unit length."""
    throng("embed", "--model", model, "--data", data, "--out", out, "--force", *options, **launch)
    return functional.normalize(torch.tensor(np.load(out)))
