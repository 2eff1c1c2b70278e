"""What `throng bench loader` times, in FFCV: shuffle, decode, flip and normalise to 16 bits.

FFCV gets the shards' own JPEG bytes, so both decode the same files. Its compilation is not timed.
"""

import argparse
import json
import math
import time
from pathlib import Path

import h5py
import numpy as np
from ffcv import DatasetWriter, Loader, fields, transforms
from ffcv.fields import decoders, rgb_image
from ffcv.loader import OrderOption
from pictures import pieces

SIDE = 112


class StoredJpeg(fields.RGBImageField):
    def encode(self, destination, image, malloc):
        destination["mode"] = rgb_image.IMAGE_MODES["jpg"]
        destination["height"] = destination["width"] = SIDE
        destination["data_ptr"], room = malloc(len(image))
        room[:] = np.frombuffer(image, np.uint8)


def convert(folder, out):
    samples = []
    for path in folder.glob("shard-*.h5"):
        with h5py.File(path) as shard:
            samples += zip(pieces(shard, "bytes", "offsets"), shard["labels"][:], strict=True)
    writer = DatasetWriter(str(out), {"image": StoredJpeg(), "label": fields.IntField()}, num_workers=1)
    writer.from_indexed_dataset(samples)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    options = parser.parse_args()
    converted = options.data.with_suffix(".beton")
    if not converted.exists():
        convert(options.data, converted)
    half = np.full(3, 127.5)
    image = [decoders.SimpleRGBImageDecoder(), transforms.RandomHorizontalFlip()]
    image += [transforms.NormalizeImage(half, half, np.float16), transforms.ToTensor()]
    loader = Loader(
        converted,
        options.batch,
        num_workers=1,
        os_cache=True,
        order=OrderOption.RANDOM,
        pipelines={"image": image, "label": [decoders.IntDecoder(), transforms.ToTensor()]},
        custom_fields={"image": StoredJpeg},
    )
    sum(1 for _ in loader)
    start = time.perf_counter()
    steps = sum(1 for _ in range(math.ceil(options.steps / len(loader))) for _ in loader)
    print(json.dumps({"seconds_per_step": (time.perf_counter() - start) / steps}))


if __name__ == "__main__":
    main()
