"""A PyTorch loader that works as AdaFace's does: Pillow decodes, and torchvision and OpenCV augment.

It is at its best for one core. The shards' JPEG bytes are already in memory, no worker process has to pass batches on,
and an image becomes an array only for a step that needs one.
"""

import argparse
import io
import itertools
import json
import random
import time
from pathlib import Path

import cv2
import h5py
import numpy as np
import torch
from pictures import pieces
from PIL import Image
from torchvision import transforms

CHANCE = 0.2
FILTERS = [cv2.INTER_NEAREST, cv2.INTER_LINEAR, cv2.INTER_AREA, cv2.INTER_CUBIC, cv2.INTER_LANCZOS4]


def blacken_outside_a_rectangle(image):
    top, left, height, width = transforms.RandomResizedCrop.get_params(image, (0.2, 1), (3 / 4, 4 / 3))
    black = Image.new("RGB", image.size)
    black.paste(image.crop((left, top, left + width, top + height)), (left, top))
    return black


def lower_resolution(image):
    factor = random.uniform(0.2, 1)
    small_size = [int(factor * side) for side in image.size]
    small = cv2.resize(np.asarray(image), small_size, interpolation=random.choice(FILTERS))
    return Image.fromarray(cv2.resize(small, image.size, interpolation=random.choice(FILTERS)))


class Faces(torch.utils.data.Dataset):
    def __init__(self, folder):
        self.samples = []
        for path in folder.glob("shard-*.h5"):
            with h5py.File(path) as shard:
                self.samples += zip(pieces(shard, "bytes", "offsets"), shard["labels"][:].tolist(), strict=True)
        self.augmentations = [blacken_outside_a_rectangle, lower_resolution, transforms.ColorJitter(0.5, 0.5, 0.5)]
        normalise = transforms.Normalize([0.5] * 3, [0.5] * 3, inplace=True)
        self.to_input = transforms.Compose([transforms.RandomHorizontalFlip(), transforms.ToTensor(), normalise])

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        encoded, label = self.samples[index]
        image = Image.open(io.BytesIO(encoded), formats=["JPEG"])
        if image.mode != "RGB":
            image = image.convert("RGB")
        for augment in self.augmentations:
            if random.random() < CHANCE:
                image = augment(image)
        return self.to_input(image), label


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    loader = torch.utils.data.DataLoader(Faces(options.data), options.batch, shuffle=True, drop_last=True)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    for steps in 5, options.steps:  # the first are a warm-up
        start = time.perf_counter()
        for _ in range(steps):
            next(batches)
    print(json.dumps({"seconds_per_step": (time.perf_counter() - start) / options.steps}))


if __name__ == "__main__":
    main()
