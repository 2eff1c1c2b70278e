"""A network gets the bytes that its own preprocessing would give it, in a square or in any other shape."""

import io
import json
import sys

import numpy as np
import onnxruntime
import pytest
import timm.data
import torch
from devices import is_cuda_build
from harness import ROOT, refused, throng
from jobs import losses, metrics, training
from pictures import encoded, pixels, write_files
from PIL import Image
from torchvision import transforms

sys.path.append(str(ROOT / "tests" / "peers"))
from torch_networks import build, normalised  # noqa: E402

# Height and width: larger and smaller than the inputs, whole multiples of them, odd margins, and one like a thread.
SHAPES = [(375, 500), (333, 251), (97, 131), (31, 17), (9, 40), (64, 48), (96, 72), (48, 24), (224, 224)]
SHAPES += [(235, 238), (270, 256), (256, 287), (1, 1), (120, 401), (50, 75), (420, 4)]
SHEET_GAP = 2


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Noise, in which a misplaced weight shows, as JPEG and as PNG. The packed set, and its pictures in order."""
    folder = tmp_path_factory.mktemp("inputs")
    random = np.random.default_rng(1)
    files = {}
    for index, shape in enumerate(SHAPES):
        noise = random.random((*shape, 3)) * random.uniform(0.5, 1, 3) * 256
        kind = "PNG" if index % 2 else "JPEG"
        files[f"{index // 4}/{index:02}.{kind}"] = encoded(Image.fromarray(noise.astype(np.uint8)), kind)
    throng("pack", write_files(folder / "source", files), "--out", folder / "packed")
    return folder / "packed", [Image.open(io.BytesIO(content)).convert("RGB") for content in files.values()]


def assert_previewed_as(transform, photos, folder, *keys):
    packed, pictures = photos
    expected = [np.asarray(transform(picture)) for picture in pictures]
    height, width, _ = expected[0].shape
    throng("inspect", packed, "--preview", folder / "p.png", f"data.size={height}x{width}", "augment.flip=0", *keys)
    sheet = pixels((folder / "p.png").read_bytes())
    corners = [(row * (height + SHEET_GAP), column * (width + SHEET_GAP)) for row in range(4) for column in range(4)]
    shown = {sheet[top : top + height, left : left + width].tobytes() for top, left in corners}
    assert [shape for shape, each in zip(SHAPES, expected, strict=True) if each.tobytes() not in shown] == []


@pytest.mark.parametrize("name", ["nearest", "bilinear", "box", "bicubic", "lanczos"])
def test_every_filter_is_pillows_to_the_byte(name, photos, tmp_path):
    method = Image.Resampling[name.upper()]
    assert_previewed_as(lambda picture: picture.resize((36, 56), method), photos, tmp_path, f"data.filter={name}")


@pytest.mark.parametrize("name", ["bilinear", "nearest"])
def test_a_centre_crop_is_torchvisions(name, photos, tmp_path):
    transform = transforms.Compose(
        [transforms.Resize(64, transforms.InterpolationMode(name)), transforms.CenterCrop(56)]
    )
    assert_previewed_as(transform, photos, tmp_path, "data.centre_crop=0.875", f"data.filter={name}")


def timms_transform(size, share):
    """Its steps up to the tensor."""
    whole = timm.data.create_transform((3, *size), interpolation="bicubic", crop_pct=share)
    return transforms.Compose(whole.transforms[:2])


@pytest.mark.parametrize(("size", "share", "key"), [((224, 224), 0.95, 224 / 235), ((64, 32), 0.9, 0.9)])
def test_a_centre_crop_is_timms(size, share, key, photos, tmp_path):
    keys = [f"data.centre_crop={key}", "data.filter=bicubic"]
    assert_previewed_as(timms_transform(size, share), photos, tmp_path, *keys)


def test_a_centre_crop_that_rounds_down_is_hugging_faces(photos, tmp_path):
    from transformers import BitImageProcessorPil  # DINOv2's

    processor = BitImageProcessorPil(size={"shortest_edge": 64}, crop_size=56, do_rescale=False, do_normalize=False)

    def transform(picture):
        return processor(picture, input_data_format="channels_last")["pixel_values"][0].transpose(1, 2, 0)

    keys = ["data.centre_crop=0.875", "data.filter=bicubic", "data.crop_rounding=down"]
    assert_previewed_as(transform, photos, tmp_path, *keys)


TALL = ["data.size=[24,14]", "data.centre_crop=0.9", "data.filter=bicubic", "augment.resized_crop=0.5"]
TALL += ["train.max_steps=3", "optimizer.lr=0.001"]


@pytest.fixture(scope="module")
def tall_run(photos):
    packed, _ = photos
    throng(*training(packed, packed.with_name("run"), *TALL, f"validation.retrieval={packed}"), ranks=2)
    return packed.with_name("run")


def embedded(model, packed, out, *options):
    throng("embed", "--model", model, "--data", packed, "--out", out, "--force", *options)
    return np.load(out)


def unit(rows):
    return np.asarray(rows) / np.linalg.norm(rows, axis=1, keepdims=True)


@torch.no_grad()
def test_the_framing_follows_a_model_into_every_file(photos, tall_run, tmp_path):
    packed, pictures = photos
    assert throng("export", "--model", tall_run, "--out", tmp_path / "m.pt")["input_size"] == [24, 14]
    network = build("iresnet", (24, 14), 16, [4, 8], [1, 1]).eval()
    network.load_state_dict(torch.load(tmp_path / "m.pt"))
    inputs = normalised("iresnet", torch.tensor(np.stack(list(map(timms_transform((24, 14), 0.9), pictures)))))
    expected = unit(network(inputs) + network(inputs.flip(3)))
    out = tmp_path / "e.npy"
    for model in tall_run, tmp_path / "m.pt":
        np.testing.assert_allclose(embedded(model, packed, out, "--flip"), expected, atol=1e-5)
    assert np.abs(embedded(tall_run, packed, out, "--flip", "--filter", "bilinear") - expected).max() > 1e-3

    torch.save(dict(network.state_dict()), tmp_path / "bare.pt")
    assert "--input-size HEIGHT,WIDTH" in refused("export", "--model", tmp_path / "bare.pt", "--out", tmp_path / "x.pt")
    told = ["--input-size", "24,14", "--centre-crop", 0.9, "--filter", "bicubic"]
    throng("export", "--model", tmp_path / "bare.pt", *told, "--out", tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    notes = session.get_modelmeta().custom_metadata_map
    assert json.loads(notes["input_size"]) == session.get_inputs()[0].shape[2:] == [24, 14]
    assert (notes["centre_crop"], notes["filter"], notes["crop_rounding"]) == ("0.9", "bicubic", "even")
    np.testing.assert_allclose(unit(session.run(None, {"input": inputs.numpy()})[0]), unit(network(inputs)), atol=1e-5)


def test_validation_frames_as_embed_does(photos, tall_run, tmp_path):
    throng("embed", "--model", tall_run, "--data", photos[0], "--out", tmp_path / "e.h5")
    found = throng("retrieve", "--queries", tmp_path / "e.h5")["query_to_gallery"]
    curve = found.pop("CMC")
    found |= {f"R@{k}": curve[k - 1] for k in (20, 30, 40, 50)}
    assert metrics(tall_run)[-1]["validation"]["packed"] == pytest.approx(found)


@pytest.mark.skipif(is_cuda_build(), reason="only a build for CPUs has the simulated GPU")
def test_a_tall_network_trains_on_the_simulated_gpu_as_on_the_cpu(photos, tall_run, tmp_path):
    throng(*training(photos[0], tmp_path, *TALL), env={"THRONG_DEVICE": "simulated"})
    np.testing.assert_allclose(losses(tmp_path), losses(tall_run), rtol=1e-4)
