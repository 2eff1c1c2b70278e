"""Small pictures for sources, and a packed data set read back with h5py as docs/formats.md describes it."""

import io
import tarfile
from collections import namedtuple
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

Sample = namedtuple("Sample", "name label image")


def picture(seed, kind="JPEG", size=(24, 24), **options):
    coarse = np.random.default_rng(seed).integers(0, 256, (3, 3, 3), dtype=np.uint8)
    return encoded(Image.fromarray(coarse).resize(size, Image.BICUBIC), kind, **options)


def encoded(image, kind, **options):
    out = io.BytesIO()
    image.save(out, kind, **options)
    return out.getvalue()


def pixels(image_bytes):
    return np.asarray(Image.open(io.BytesIO(image_bytes)).convert("RGB"))


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def write_tar(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return path


def pieces(file, name_of_bytes, name_of_offsets):
    flat, offsets = file[name_of_bytes][:].tobytes(), file[name_of_offsets][:]
    return [flat[begin:end] for begin, end in zip(offsets[:-1], offsets[1:], strict=True)]


def stored(folder):
    """(source row, Sample) in the order of the shards. A Sample's label is its class's name."""
    found = []
    with h5py.File(Path(folder) / "dataset.h5") as index:
        assert (index.attrs["format"], index.attrs["version"]) == (b"throng-dataset", 1)
        classes = [name.decode() for name in pieces(index, "class_name_bytes", "class_name_offsets")]
        numbers = index["shard_numbers"][:]
    for number in numbers:
        with h5py.File(Path(folder) / f"shard-{number:05}.h5") as shard:
            names, images = pieces(shard, "name_bytes", "name_offsets"), pieces(shard, "bytes", "offsets")
            for row, name, label, image in zip(shard["source_rows"], names, shard["labels"], images, strict=True):
                found.append((int(row), Sample(name.decode(), classes[label], image)))
    return found


def samples(folder):
    """In the order of the source."""
    return [sample for _, sample in sorted(stored(folder))]


def contents(folder):
    """What a data set holds, whatever the images were called and however they were ordered."""
    return sorted((sample.label, sample.image) for sample in samples(folder))
