"""Whole training steps of every family of network, against PyTorch's autograd and optimisers."""

import sys

import h5py
import numpy as np
import pytest
import torch
from harness import ROOT, throng
from pictures import encoded, write_files
from PIL import Image

sys.path.append(str(ROOT / "tests" / "peers"))
from torch_networks import build, normalised  # noqa: E402

SIZE, IMAGES, CLASSES, STEPS = 36, 12, 4, 2
NARROW = {"widths": [4, 8, 40], "depths": [2, 1, 1]}
SGD = ["optimizer.lr=0.01", "optimizer.clip=1"]
ADAMW = ["optimizer.kind=adamw", "optimizer.lr=0.001", "optimizer.eps=0.01", "optimizer.clip=0"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gradients")
    random = np.random.default_rng(1)
    pixels = (random.random((IMAGES, SIZE, SIZE, 3)) * random.random((IMAGES, 1, 1, 3)) * 255).astype(np.uint8)
    files = {
        f"{index % CLASSES}/{index}.png": encoded(Image.fromarray(pixels[index]), "PNG") for index in range(IMAGES)
    }
    throng("pack", write_files(folder / "source", files), "--out", folder / "packed")
    return folder / "packed", torch.tensor(pixels)


def trained(data, folder, name, keys):
    """Throng's state dict and class centres. A step takes all the images, so their order is of no account."""
    deck = folder / "deck.toml"
    deck.write_text(
        f"output = '{folder / name}'\naugment.flip = 0\n[data]\ntrain = '{data}'\nsize = {SIZE}\n"
        f"[backbone]\ninit = '{folder / 'start.pt'}'\n[head]\nscale = 8\n"
        f"[train]\nepochs = {STEPS}\nbatch = {IMAGES}\nprecision = 'fp32'\n"
        "[optimizer]\nschedule = 'constant'\nweight_decay = 0.1\n"
    )
    throng("train", deck, *keys)
    throng("export", "--model", folder / name, "--out", folder / f"{name}.pt", "--centres", folder / f"{name}.h5")
    with h5py.File(folder / f"{name}.h5") as file:
        return torch.load(folder / f"{name}.pt"), torch.tensor(file["embeddings"][:])


def train_in_pytorch(network, centres, inputs, keys):
    def is_spared(parameter):
        return "optimizer.spare=vectors" in keys and parameter.dim() == 1

    groups = [
        {"params": [centres, *(each for each in network.parameters() if not is_spared(each))], "weight_decay": 0.1},
        {"params": [each for each in network.parameters() if is_spared(each)], "weight_decay": 0},
    ]
    adam = ADAMW[0] in keys
    optimiser = torch.optim.AdamW(groups, lr=0.001, eps=0.01) if adam else torch.optim.SGD(groups, 0.01, momentum=0.9)
    labels = torch.arange(IMAGES) % CLASSES
    functions = torch.nn.functional
    for parameter in network.parameters():  # an unused one decays all the same
        parameter.grad = torch.zeros_like(parameter) if parameter.requires_grad else None
    for _ in range(STEPS):
        cosines = functions.normalize(network(inputs)) @ functions.normalize(centres).T
        functions.cross_entropy(8 * (cosines - 0.4 * functions.one_hot(labels)), labels).backward()
        if not adam:
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()
        optimiser.zero_grad(set_to_none=False)


@pytest.mark.parametrize(
    ("arch", "sizes", "keys"),
    [
        ("iresnet", NARROW, SGD),
        ("iresnet", NARROW, [*SGD, "backbone.operators=stock", "optimizer.spare=vectors"]),
        ("adaface_ir", NARROW, [*SGD, "backbone.dropout=0", "backbone.recompute=true"]),
        ("mobilefacenet", {}, SGD),
        ("vit", {"widths": [32], "depths": [2]}, [*ADAMW, "backbone.drop_path=0", "backbone.mask_ratio=0"]),
        ("resnet", {"depths": [1, 1, 1, 1]}, [*ADAMW, "optimizer.spare=vectors"]),
        ("resnet_bottleneck", {"depths": [1, 1, 1, 1]}, SGD),
    ],
)
def test_two_steps_move_every_entry_as_pytorch_does(arch, sizes, keys, data, tmp_path):
    packed, pixels = data
    torch.manual_seed(1)
    network = build(arch, SIZE, 16, **sizes)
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
