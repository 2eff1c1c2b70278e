"""Generated pictures with captions that describe them, and a deck that trains two towers on them."""

import itertools

import numpy as np
from pictures import encoded
from PIL import Image, ImageDraw

COLOURS = ["red", "green", "blue", "yellow", "white", "purple"]
PLACES = {"left": (2, 10), "right": (18, 10), "top of the picture": (10, 2), "very bottom, far down": (10, 18)}
DECK = """objective = "clip"
augment.flip = 0
[train]
epochs = 3
batch = 24
micro_batch = 4
precision = "fp32"
[optimizer]
kind = "adamw"
lr = 1e-3
beta2 = 0.98
eps = 1e-6
weight_decay = 0.2
spare = "vectors"
clip = 0
schedule = "cosine"
warmup_steps = 1
"""


def squares(seed=1):
    """24 files by name, each a PNG with its caption. The captions differ in length."""
    random = np.random.default_rng(seed)
    drawn = {}
    for index, (colour, (place, (x, y))) in enumerate(itertools.product(COLOURS, PLACES.items())):
        image = Image.fromarray(random.integers(0, 60, (32, 32, 3), dtype=np.uint8))
        ImageDraw.Draw(image).rectangle((x, y, x + 11, y + 11), fill=colour)
        drawn[f"{seed:02}{index:02}"] = encoded(image, "PNG"), f"{colour} at the {place}"
    return drawn


def as_members(drawn):
    """As WebDataset has them."""
    files = {}
    for name, (image, caption) in drawn.items():
        files |= {f"{name}.png": image, f"{name}.txt": caption.encode()}
    return files


def write_deck(folder):
    (folder / "deck.toml").write_text(DECK)
    return folder / "deck.toml"


def training(data, model, output, *keys):
    """With one set of squares, a step takes all the images, so their order is of no account."""
    deck = write_deck(output.parent)
    return ["train", deck, f"data.train={data}", f"backbone.init={model}", f"output={output}", *keys]
