"""Two towers on the emoji set: what the decks reach, and memory over a long run."""

import time
import zipfile

from exported_models import import_model
from harness import ROOT, SHARED
from jobs import metrics
from measuring import MIB, ours

DIRECTIONS = ("image_to_text", "text_to_image")


def emoji_job(folder, deck, *import_options):
    """Packs the set, and imports the model whose configuration lies beside `deck`."""
    if not (folder / "emoji").exists():
        zipfile.ZipFile(SHARED / "data/emoji.zip").extractall(folder)
        for name in "train", "test_artist":
            ours("pack", folder / f"emoji/{name}.csv", "--captions", "--out", folder / name)
    source = f"open_clip:{deck.with_suffix('.json')}"
    model = import_model(source, folder / f"{deck.stem}.pt2", "--random-weights", *import_options)
    sets = [f"data.train={folder}/train", f"validation.captions=[{folder}/test_artist]"]
    return ["train", deck, f"backbone.init={model}", *sets]


def emoji(folder):
    """R@1 on drawings by an artist that training left out: open_clip's tiny recipe and ours, two ranks"""
    decks = {SHARED / "decks/emoji_clip.toml": [], ROOT / "inputs/emoji.toml": ["--arg", "pretrained_image=True"]}
    for deck, import_options in decks.items():
        output = folder / deck.stem
        job = emoji_job(folder, deck, *import_options)
        start = time.perf_counter()
        ours(*job, f"output={output}", "validation.every_steps=1000000", ranks=2)
        seconds = time.perf_counter() - start
        scores = metrics(output)[-1]["validation"]["test_artist"]
        recalls = ", ".join(f"{direction} {scores[f'{direction}_R@1']:.3f}" for direction in DIRECTIONS)
        yield f"{deck.name}: {recalls}, in {seconds:.0f} s"


def long_clip_run(folder):
    """two towers' peak memory after 2 epochs and after 40, with validation after each, two ranks"""
    job = emoji_job(folder, SHARED / "decks/emoji_clip.toml")
    for epochs in 2, 40:
        result = ours(*job, f"output={folder}/run-{epochs}", f"train.epochs={epochs}", ranks=2)
        peak, planned = (max(result[key]) / MIB for key in ("peak_bytes", "planned_bytes"))
        yield f"{epochs} epochs: {peak:.1f} MiB, planned {planned:.1f}"


BENCHMARKS = {"emoji": emoji, "long-clip-run": long_clip_run}
