"""Pretrained models embed photos as their own libraries do, with their own preprocessing."""

import io

import numpy as np
import pytest
import timm
import torch
from exported_models import embedded, import_model
from harness import throng
from pictures import encoded, write_files
from PIL import Image
from torch.nn import functional


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Smooth pictures with some noise, of sizes that leave odd margins to crop."""
    folder, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(1)
    files = {}
    for row, (width, height) in enumerate([(250, 250), (403, 301), (97, 160), (333, 500)]):
        smooth = Image.fromarray(random.integers(0, 200, (7, 7, 3), np.uint8)).resize((width, height), Image.BICUBIC)
        noisy = np.minimum(smooth, 215) + random.integers(0, 40, (height, width, 3), np.uint8)
        files[f"{row}/0.jpg"] = encoded(Image.fromarray(noisy), "JPEG")
    throng("pack", write_files(folder / "source", files), "--out", folder / "packed")
    return folder / "packed", [Image.open(io.BytesIO(content)) for content in files.values()]


def by_timm(name, images):
    model = timm.create_model(name, pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model(torch.stack([transform(image) for image in images]))


def by_transformers(name, images):
    import transformers

    inputs = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")(images, return_tensors="pt")
    outputs = transformers.AutoModel.from_pretrained(name).eval()(**inputs)
    return outputs.pooler_output.flatten(1) if "resnet" in name else outputs.last_hidden_state[:, 0]


@pytest.mark.parametrize(
    "source",
    [
        "timm:resnet18.a1_in1k",
        pytest.param("hf:microsoft/resnet-50", marks=pytest.mark.large_download),
        pytest.param("hf:facebook/dinov2-small", marks=pytest.mark.large_download),
        pytest.param("hf:google/vit-base-patch16-224", marks=pytest.mark.large_download),
    ],
)
def test_a_public_model_embeds_as_in_pytorch(source, photos, tmp_path):
    library, name = source.split(":")
    with torch.no_grad():
        expected = functional.normalize({"timm": by_timm, "hf": by_transformers}[library](name, photos[1]))
    found = embedded(import_model(source, tmp_path / "m.pt2"), photos[0], tmp_path / "e.npy")
    print(f"{source}: the largest difference is {(found - expected).abs().max():.1e}")
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
