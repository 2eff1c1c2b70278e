"""What `throng bench loader` times, in FFCV: shuffle, decode, crop if asked, flip and normalise to 16 bits.

FFCV gets the shards' own JPEG bytes, so both decode the same files. Its compilation is not timed.
"""

import argparse
import io
import json
import time
from pathlib import Path

import h5py
import numpy as np
from ffcv import DatasetWriter, Loader, fields, transforms
from ffcv.fields import decoders, rgb_image
from ffcv.loader import OrderOption
from ffcv.reader import Reader
from pictures import pieces
from PIL import Image

BATCHES_AHEAD = 2


class StoredJpeg(fields.RGBImageField):
    def encode(self, destination, image, malloc):
        destination["mode"] = rgb_image.IMAGE_MODES["jpg"]
        destination["width"], destination["height"] = Image.open(io.BytesIO(image)).size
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
    parser.add_argument("--resized-crop", type=int, help="the side of the input; without it, images stay whole")
    options = parser.parse_args()
    converted = options.data.with_suffix(".beton")
    if not converted.exists():
        convert(options.data, converted)
    half = np.full(3, 127.5)
    side = options.resized_crop
    decoder = decoders.RandomResizedCropRGBImageDecoder((side, side)) if side else decoders.SimpleRGBImageDecoder()
    image = [decoder, transforms.RandomHorizontalFlip()]
    image += [transforms.NormalizeImage(half, half, np.float16), transforms.ToTensor()]
    # FFCV allocates its buffers anew in each epoch, and touches as much of one as its largest image needs. In a large
    # set that costs nothing. So here one long epoch goes round the same shuffled batches, and the first round is not
    # timed. A round is a whole number of turns of FFCV's ring of buffers.
    images = Reader(converted, {"image": StoredJpeg}).num_samples
    ring = BATCHES_AHEAD + 2
    warmup = images // options.batch // ring * ring
    one_round = np.random.default_rng(1).permutation(images)[: warmup * options.batch].astype(np.uint64)
    loader = Loader(
        converted,
        options.batch,
        num_workers=1,
        os_cache=True,
        order=OrderOption.SEQUENTIAL,
        indices=np.resize(one_round, (warmup + options.steps) * options.batch),
        pipelines={"image": image, "label": [decoders.IntDecoder(), transforms.ToTensor()]},
        custom_fields={"image": StoredJpeg},
        batches_ahead=BATCHES_AHEAD,
    )
    arrivals = [time.perf_counter() for _ in loader]
    print(json.dumps({"seconds_per_step": (arrivals[-1] - arrivals[warmup - 1]) / options.steps}))


if __name__ == "__main__":
    main()
