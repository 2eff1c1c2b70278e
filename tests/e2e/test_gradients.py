"""Whole training steps of every family of network, against PyTorch's autograd and its and timm's optimisers."""

import sys
from functools import partial

import h5py
import numpy as np
import pytest
import torch
from harness import ROOT, throng
from pictures import encoded, write_files
from PIL import Image
from timm.optim import Lamb, Lars

sys.path.append(str(ROOT / "tests" / "peers"))
from torch_networks import build, normalised  # noqa: E402

IMAGES, CLASSES, STEPS = 12, 4, 2
SQUARE, TALL, WIDE = (36, 36), (46, 27), (27, 46)
COLUMN = (36, 8)  # three strides of 2 leave a map that is one pixel wide
NARROW = {"widths": [4, 8, 40], "depths": [2, 1, 1]}
SGD = ["optimizer.lr=0.01", "optimizer.clip=1"]
ADAMW = ["optimizer.kind=adamw", "optimizer.lr=0.001", "optimizer.eps=0.01", "optimizer.clip=0"]
LARS = ["optimizer.kind=lars", "optimizer.lr=0.5", "optimizer.trust=0.004", "optimizer.head_lr_factor=0.02"]
LAMB = ["optimizer.kind=lamb", "optimizer.lr=0.002", "optimizer.eps=0.01", "optimizer.head_lr_factor=0.5"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gradients")
    random = np.random.default_rng(1)
    pixels = (random.random((IMAGES, *SQUARE, 3)) * random.random((IMAGES, 1, 1, 3)) * 255).astype(np.uint8)
    files = {
        f"{index % CLASSES}/{index}.png": encoded(Image.fromarray(pixels[index]), "PNG") for index in range(IMAGES)
    }
    throng("pack", write_files(folder / "source", files), "--out", folder / "packed")
    return folder / "packed", [Image.fromarray(each) for each in pixels]


def trained(data, folder, name, keys):
    """Throng's state dict and class centres. A step takes all the images, so their order is of no account."""
    deck = folder / "deck.toml"
    deck.write_text(
        f"output = '{folder / name}'\naugment.flip = 0\n[data]\ntrain = '{data}'\n"
        f"[backbone]\ninit = '{folder / 'start.pt'}'\n[head]\nscale = 8\n"
        f"[train]\nepochs = {STEPS}\nbatch = {IMAGES}\nprecision = 'fp32'\n"
        "[optimizer]\nschedule = 'constant'\nweight_decay = 0.1\n"
    )
    throng("train", deck, *keys)
    throng("export", "--model", folder / name, "--out", folder / f"{name}.pt", "--centres", folder / f"{name}.h5")
    with h5py.File(folder / f"{name}.h5") as file:
        return torch.load(folder / f"{name}.pt"), torch.tensor(file["embeddings"][:])


def optimisers_of(network, centres, settings):
    """The backbone's and the head's."""
    kind, lr = settings.get("optimizer.kind", "sgd"), float(settings["optimizer.lr"])
    spares_vectors = settings.get("optimizer.spare", "vectors" if kind in ("lars", "lamb") else "none") == "vectors"
    spared = [each for each in network.parameters() if spares_vectors and each.dim() == 1]
    others = [each for each in network.parameters() if not (spares_vectors and each.dim() == 1)]
    groups = [{"params": others, "weight_decay": 0.1}, {"params": spared, "weight_decay": 0}]
    sgd, adamw = partial(torch.optim.SGD, momentum=0.9), partial(torch.optim.AdamW, eps=0.01)
    for_backbone, for_head = {
        "sgd": (sgd, sgd),
        "adamw": (adamw, adamw),
        "lars": (partial(Lars, momentum=0.9, trust_coeff=0.004), sgd),
        "lamb": (partial(Lamb, eps=0.01, max_grad_norm=None), adamw),
    }[kind]
    head_lr = lr * float(settings.get("optimizer.head_lr_factor", 1))
    return for_backbone(groups, lr=lr), for_head([centres], lr=head_lr, weight_decay=0.1)


def train_in_pytorch(network, centres, inputs, keys):
    settings = dict(key.split("=") for key in keys)
    optimisers = optimisers_of(network, centres, settings)
    labels = torch.arange(IMAGES) % CLASSES
    functions = torch.nn.functional
    for parameter in network.parameters():  # an unused one decays all the same
        parameter.grad = torch.zeros_like(parameter) if parameter.requires_grad else None
    for _ in range(STEPS):
        cosines = functions.normalize(network(inputs)) @ functions.normalize(centres).T
        functions.cross_entropy(8 * (cosines - 0.4 * functions.one_hot(labels)), labels).backward()
        if clip := float(settings["optimizer.clip"]):
            torch.nn.utils.clip_grad_norm_(network.parameters(), clip)
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad(set_to_none=False)


@pytest.mark.parametrize(
    ("arch", "size", "sizes", "keys"),
    [
        ("iresnet", SQUARE, NARROW, SGD),
        ("iresnet", TALL, {"widths": [16, 16], "depths": [1, 1]}, SGD),  # wide enough for Winograd's convolution
        ("iresnet", COLUMN, NARROW, [*SGD, "backbone.operators=stock", "optimizer.spare=vectors"]),
        ("adaface_ir", WIDE, NARROW, [*SGD, "backbone.dropout=0", "backbone.recompute=true"]),
        ("mobilefacenet", TALL, {}, SGD),
        ("vit", WIDE, {"widths": [32], "depths": [2]}, [*ADAMW, "backbone.drop_path=0", "backbone.mask_ratio=0"]),
        ("resnet", TALL, {"depths": [1, 1, 1, 1]}, [*ADAMW, "optimizer.spare=vectors"]),
        ("resnet_bottleneck", SQUARE, {"depths": [1, 1, 1, 1]}, SGD),
        ("iresnet", SQUARE, NARROW, [*LARS, "optimizer.clip=0.05"]),
        ("iresnet", SQUARE, NARROW, [*LARS, "optimizer.clip=1", "optimizer.spare=none"]),
        ("iresnet", SQUARE, NARROW, [*LAMB, "optimizer.clip=1"]),
    ],
)
def test_two_steps_move_every_entry_as_pytorch_does(arch, size, sizes, keys, data, tmp_path):
    packed, pictures = data
    pixels = torch.tensor(np.stack([each.resize(size[::-1], Image.BILINEAR) for each in pictures]))
    keys = [*keys, f"data.size={list(size)}"]
    torch.manual_seed(1)
    network = build(arch, size, 16, **sizes)
    for module in network.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    torch.save(network.state_dict(), tmp_path / "start.pt")
    start = torch.load(tmp_path / "start.pt")
    _, centres = trained(packed, tmp_path, "unmoved", [*keys, "optimizer.lr=0"])
    state, moved_centres = trained(packed, tmp_path, "moved", keys)

    start["centres"], state["centres"] = centres.clone(), moved_centres
    centres = centres.double().requires_grad_()
    train_in_pytorch(network.double(), centres, normalised(arch, pixels).double(), keys)
    for name, expected in {**network.state_dict(), "centres": centres.detach()}.items():
        movement = (expected - start[name]).double().norm()
        assert (state[name] - expected).double().norm() <= 0.02 * movement + 1e-6 * expected.numel() ** 0.5, name
