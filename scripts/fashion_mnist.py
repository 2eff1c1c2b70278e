"""Writes Fashion-MNIST as OUT/train and OUT/test, a folder of PNG files for each class, which `throng pack` takes."""

import argparse
import gzip
import struct
import sys
import zlib
from pathlib import Path

from PIL import Image

CLASSES = ["t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle-boot"]
SIDE = 28


def read_idx(path: Path, item_shape: tuple[int, ...]) -> list[bytes]:
    """The items of an IDX file of bytes."""
    data = gzip.decompress(path.read_bytes())
    start = 8 + 4 * len(item_shape)
    size = SIDE ** len(item_shape)
    count = (len(data) - start) // size
    if data[:start] != struct.pack(f">{2 + len(item_shape)}i", 0x801 + len(item_shape), count, *item_shape):
        raise ValueError(f"{path} is not one of its files")
    return [data[at : at + size] for at in range(start, start + count * size, size)]


def read_split(source: Path, stem: str) -> list[tuple[bytes, str]]:
    images = read_idx(source / f"{stem}-images-idx3-ubyte.gz", (SIDE, SIDE))
    labels = read_idx(source / f"{stem}-labels-idx1-ubyte.gz", ())
    return [(image, CLASSES[label[0]]) for image, label in zip(images, labels, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder that does not exist yet")
    parser.add_argument(
        "--source",
        type=Path,
        default=Path("/usr/share/datasets/fashion-mnist"),
        help="the folder of the four .gz files; by default that of Debian's dataset-fashion-mnist",
    )
    arguments = parser.parse_args()
    if arguments.out.exists():
        parser.error(f"{arguments.out} exists. Remove it, or name another folder.")
    try:
        splits = {"train": read_split(arguments.source, "train"), "test": read_split(arguments.source, "t10k")}
    except (OSError, EOFError, ValueError, IndexError, zlib.error) as error:
        parser.error(f"cannot read Fashion-MNIST: {error}. Install dataset-fashion-mnist, or give --source.")
    for split, samples in splits.items():
        for index, (pixels, name) in enumerate(samples):
            folder = arguments.out / split / name
            folder.mkdir(parents=True, exist_ok=True)
            Image.frombytes("L", (SIDE, SIDE), pixels).save(folder / f"{index:05}.png")
        print(f"Wrote {len(samples)} images to {arguments.out / split}", file=sys.stderr)


if __name__ == "__main__":
    main()
