"""Plants faults of known kinds in a labelled set, so that an audit of it can be scored."""

import csv
import io
import tarfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import numpy as np
from harness import shared
from pictures import encoded
from PIL import Image


@dataclass
class Planted:
    files: dict  # CLASS/NAME to bytes
    flipped: dict = field(default_factory=dict)  # an image's name to its true class
    splits: set = field(default_factory=set)  # of frozensets of two classes
    copies: set = field(default_factory=set)  # of frozensets of two images


def omniglot(half):
    with tarfile.open(shared(f"data/omniglot/{half}.tar.gz")) as archive:
        files = {each.name.removeprefix("./"): archive.extractfile(each).read() for each in archive if each.isfile()}
    return dict(sorted(files.items()))


def class_of(name):
    return str(PurePosixPath(name).parent)


def near_copy(image_bytes):
    """As a web page might carry it: a quarter smaller, and as a JPEG."""
    image = Image.open(io.BytesIO(image_bytes)).convert("RGB")
    return encoded(image.resize([side * 3 // 4 for side in image.size], Image.BILINEAR), "JPEG", quality=80)


def plant(files, flipped_share=0.0, splits=0, copies=0, seed=0):
    """Half of the copies are exact. Copies are of images that keep their label, and split classes lose no image."""
    random = np.random.default_rng(seed)
    by_class = defaultdict(list)
    for name in files:
        by_class[class_of(name)].append(name)
    classes = list(by_class)
    planted = Planted({})
    place = {name: class_of(name) for name in files}
    for label in random.choice(classes, splits, replace=False).tolist():
        place |= {name: f"{label}_again" for name in by_class[label][1::2]}
        planted.splits.add(frozenset([label, f"{label}_again"]))
    order = random.permutation([name for name in files if all(class_of(name) not in each for each in planted.splits)])
    flips = round(flipped_share * len(files))
    for name in order[:flips].tolist():
        place[name] = classes[(classes.index(class_of(name)) + random.integers(1, len(classes))) % len(classes)]
        planted.flipped[f"{place[name]}/{PurePosixPath(name).name}"] = class_of(name)
    planted.files = {f"{place[name]}/{PurePosixPath(name).name}": image for name, image in files.items()}
    assert len(planted.files) == len(files), "file names must differ from class to class"
    for index, name in enumerate(order[flips : flips + copies].tolist()):
        copy = f"{class_of(name)}/copy_{index}{'.jpg' if index % 2 else PurePosixPath(name).suffix}"
        planted.files[copy] = near_copy(files[name]) if index % 2 else files[name]
        planted.copies.add(frozenset([name, copy]))
    planted.files = dict(sorted(planted.files.items()))
    return planted


def findings(folder, kind=None):
    with open(folder / "findings.csv", newline="", encoding="utf-8-sig") as file:
        return [row for row in csv.DictReader(file) if kind in (None, row["kind"])]


def f1_score(found, true):
    return 2 * len(set(found) & set(true)) / (len(found) + len(true))


def pairs_of(rows, first):
    return [frozenset([row[first], row["other"]]) for row in rows]
