"""Generated JPEG files that are as much work to decode as ImageNet's: about 500 x 375 pixels and 110 kB on average."""

from pathlib import Path

import numpy as np
from PIL import Image

SCENE_SIDE = 2048


def scene(random: np.random.Generator) -> Image.Image:
    """Patches of colour with sharp edges, under a texture whose amplitude falls as 1 / frequency, as in photos."""
    frequency = np.hypot(np.fft.fftfreq(SCENE_SIDE)[:, None], np.fft.rfftfreq(SCENE_SIDE)).clip(1 / 256)

    def field(slope: float) -> np.ndarray:
        noise = random.standard_normal((SCENE_SIDE, SCENE_SIDE), np.float32)
        values = np.fft.irfft2(np.fft.rfft2(noise) * (frequency**-slope).astype(np.float32))
        return values / values.std()

    patches = np.floor(1.5 * field(2)).astype(int) % 8
    colours, roughness = random.uniform([60, 105, 105], [190, 150, 150], (8, 3)), np.geomspace(3, 40, 8)
    texture = np.stack([field(1), 0.2 * field(1.3), 0.2 * field(1.3)], axis=-1)
    pixels = colours[patches] + roughness[patches, None] * texture
    return Image.frombytes("YCbCr", (SCENE_SIDE, SCENE_SIDE), pixels.clip(0, 255).astype(np.uint8).tobytes())


def size(random: np.random.Generator) -> tuple[int, int]:
    """Most have a longer side of 500. The others spread around 400, and a few are large."""
    kind = random.random()
    longer = 500 if kind < 0.68 else random.lognormal(np.log(400), 0.4) if kind < 0.98 else random.uniform(1000, 2048)
    longer = int(np.clip(longer, 64, SCENE_SIDE))
    shorter = round(longer * random.choice([3 / 4, 2 / 3, random.uniform(0.55, 1)], p=[0.5, 0.25, 0.25]))
    return (longer, shorter) if random.random() < 0.77 else (shorter, longer)


def write_photos(folder: Path, count: int) -> None:
    """In ten classes. Half have their colours at full resolution (4:4:4), and half subsampled (4:2:0)."""
    random = np.random.default_rng(1)
    whole = scene(random)
    for index in range(count):
        width, height = size(random)
        left, top = random.integers(SCENE_SIDE - width + 1), random.integers(SCENE_SIDE - height + 1)
        path = folder / f"class-{index % 10}" / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        whole.crop((left, top, left + width, top + height)).save(path, quality=92, subsampling=2 * (index % 2))
