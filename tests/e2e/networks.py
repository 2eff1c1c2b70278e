"""Small PyTorch networks of each family, and pictures to compare their embeddings with Throng's on."""

import sys
from types import SimpleNamespace

import numpy as np
import torch
import torchvision
from harness import ROOT, throng
from PIL import Image

sys.path.append(str(ROOT / "tests" / "peers"))
from torch_networks import build  # noqa: E402

SIZE = 36
NAMES = ["=ana", "bo b", "zo\u00eb"]
IMAGENET = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
SMALL = {"size": SIZE, "embedding": 16, "widths": [8, 16], "depths": [2, 1]}
NETWORKS = {
    "iresnet": lambda: build("iresnet", **SMALL),
    "adaface_ir": lambda: build("adaface_ir", **SMALL),
    "mobilefacenet": lambda: build("mobilefacenet", size=SIZE, embedding=16),
    "vit": lambda: build("vit", size=SIZE, embedding=16, widths=[32], depths=[2]),
    "resnet18": lambda: torchvision.models.resnet18(num_classes=16),
    "resnet_bottleneck": lambda: torchvision.models.ResNet(torchvision.models.resnet.Bottleneck, [1, 1, 1, 1], 16),
}


def packed_pictures(folder):
    """Twelve pictures, each with colours of its own, as a packed data set and as N, C, H, W from 0 to 1."""
    random = np.random.default_rng(1)
    pixels = (random.random((12, SIZE, SIZE, 3)) * random.random((12, 1, 1, 3)) * 255).astype(np.uint8)
    for index, picture in enumerate(pixels):
        (folder / "source" / NAMES[index // 4]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(folder / "source" / NAMES[index // 4] / f"{index:02}.png")
    throng("pack", folder / "source", "--out", folder / "packed")
    deck = folder / "deck.toml"
    deck.write_text(
        f"[data]\ntrain = '{folder / 'packed'}'\n"
        "[train]\nepochs = 8\nbatch = 12\nmicro_batch = 6\nprecision = 'fp32'\n[log]\nevery_steps = 1\n"
    )
    return SimpleNamespace(packed=folder / "packed", deck=deck, rgb=torch.tensor(pixels).permute(0, 3, 1, 2) / 255)


def normalised(images, mean=(0.5,) * 3, std=(0.5,) * 3):
    return torchvision.transforms.functional.normalize(images, mean, std)


def input_of(arch, data):
    if arch.startswith("resnet"):
        return normalised(data.rgb, *IMAGENET)
    return normalised(data.rgb.flip(1) if arch == "adaface_ir" else data.rgb)


@torch.no_grad()
def calibrated(arch, data):
    """A network whose every entry matters, and whose embeddings differ between the pictures."""
    torch.manual_seed(1)
    network = NETWORKS[arch]()
    for parameter in network.parameters():
        parameter += torch.randn_like(parameter) * (0.1 if parameter.dim() == 1 else 0.02)
    for _ in range(25):
        network(input_of(arch, data))
    return network.eval()


def embed(model, data, folder, *options):
    throng("embed", "--model", model, "--data", data.packed, "--out", folder / "e.npy", "--force", *options)
    return np.load(folder / "e.npy")


@torch.no_grad()
def assert_gives(expected, forward, inputs):
    for rows in (slice(0, 1), slice(3, 6)):
        vectors = np.asarray(forward(inputs[rows]))
        np.testing.assert_allclose(
            vectors / np.linalg.norm(vectors, axis=1)[:, None], expected[rows], atol=1e-4, rtol=0
        )
