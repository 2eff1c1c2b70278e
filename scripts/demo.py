"""The whole job in small, for `./run demo [FOLDER [MODEL]]`: pack, score, train on two ranks, score again, report."""

import itertools
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

INPUTS = Path(__file__).resolve().parents[1] / "inputs"
HELD_OUT = 0.2
IMAGES_TO_SEE = 40_000
FEWEST_IMAGES_FROM_NOTHING = 2_000
FINE_TUNING_BATCH = 16
NO_SCORE = "No unseen identity has two images, so there is no score. Give more images of each identity."
USE_A_MODEL = "Start from a public model instead: ./run demo FOLDER MODEL. docs/fine-tuning.md says where to get one."


def throng(*arguments: object) -> dict[str, Any]:
    """Shows a command, runs it on two ranks, and returns what it reports."""
    command = ["mpirun", "-n", "2", "throng", *map(str, arguments)]
    print(f"\n$ {shlex.join(command)}", file=sys.stderr, flush=True)
    # The launcher hides the terminal from the ranks.
    environment = {"THRONG_PROGRESS": "bar" if sys.stderr.isatty() else "lines", **os.environ}
    done = subprocess.run([*command, "--json"], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=environment)
    if done.returncode != 0:
        sys.exit(done.returncode)
    result: dict[str, Any] = json.loads(done.stdout)
    return result


def new_folder() -> Path:
    """An earlier demo's results stay."""
    names = (Path("runs") / (f"demo-{number}" if number > 1 else "demo") for number in itertools.count(1))
    return next(name for name in names if not name.exists())


def pack(source: Path, folder: Path, max_side: int) -> int:
    """Returns how many images there are to train on."""
    outputs = ["--out", folder / "train", "--holdout", HELD_OUT, "--holdout-out", folder / "unseen"]
    throng("pack", source.absolute(), *outputs, "--on-bad", "skip", "--max-side", max_side)
    images: int = throng("inspect", folder / "train")["images"]
    if images < 4:
        sys.exit(
            f"error: {source} leaves only {images} images to train on. Give more identities, or more images of each."
        )
    return images


def batch_keys(micro_batch: int) -> list[str]:
    return [f"train.batch={2 * micro_batch}", f"train.micro_batch={micro_batch}"]


def watching(folder: Path) -> str:
    return f"validation.retrieval=[{json.dumps(str(folder / 'unseen'))}]"


def score(run: Path, unseen: Path) -> float | None:
    """How often an unseen image's nearest neighbour shows the same identity."""
    throng("embed", "--model", run, "--data", unseen, "--out", run / "unseen.h5")
    found = throng("retrieve", "--queries", run / "unseen.h5")["query_to_gallery"]
    recall: float | None = found and found["R@1"]
    return recall


def train_from_nothing(folder: Path, keys: list[str]) -> bool:
    """Returns whether the score rose."""
    job = ["train", INPUTS / "demo.toml", f"data.train={folder / 'train'}", *keys]
    throng(*job, f"output={folder / 'untrained'}", "optimizer.lr=0", "train.max_steps=1")
    before = score(folder / "untrained", folder / "unseen")
    throng(*job, f"output={folder / 'run'}", *([] if before is None else [watching(folder)]))
    after = score(folder / "run", folder / "unseen")
    if before is None or after is None:
        print(f"\n{NO_SCORE}")
        return False
    print(f"\nR@1 on unseen identities: {before:.3f} before training, {after:.3f} after.")
    return after > before


def on_generated_identities(folder: Path) -> Path:
    throng("synth", "--classes", 400, "--images", 8000, "--size", 32, "--out", folder / "train")
    throng("synth", "--classes", 200, "--images", 1000, "--size", 32, "--first-class", 400, "--out", folder / "unseen")
    train_from_nothing(folder, [])
    return folder / "run"


def on_photos(source: Path, folder: Path) -> Path:
    images = pack(source, folder, max_side=256)
    too_few = (
        f"{source} is too small to gain much from training from nothing: it leaves {images} images to train on, "
        f"and that takes {FEWEST_IMAGES_FROM_NOTHING:,} at the least. {USE_A_MODEL}"
    )
    if images < FEWEST_IMAGES_FROM_NOTHING:
        print(f"\nwarning: {too_few}", file=sys.stderr, flush=True)
    keys = [
        "data.classes=0",  # the deck's counts are those of the generated set
        "data.images=0",
        "data.size=48",
        "augment.flip=0.5",
        "backbone.widths=[16,32,64,128]",
        "backbone.depths=[1,1,1,1]",
        *batch_keys(max(2, min(32, images // 8))),
        f"train.epochs={max(1, min(30, round(IMAGES_TO_SEE / images)))}",
    ]
    has_gained = train_from_nothing(folder, keys)
    if images < FEWEST_IMAGES_FROM_NOTHING:
        print(too_few)
    elif not has_gained:
        print(f"Training from nothing has shown no gain. {USE_A_MODEL}")
    return folder / "run"


def fine_tune(source: Path, model: Path, folder: Path) -> Path:
    images = pack(source, folder, max_side=512)
    keys = [f"backbone.init={model.absolute()}", f"data.train={folder / 'train'}", f"output={folder / 'run'}"]
    if images < FINE_TUNING_BATCH:
        keys += batch_keys(2)
    unseen = throng("inspect", folder / "unseen")
    if unseen["images"] == unseen["classes"]:
        throng("train", INPUTS / "fine_tune.toml", *keys)
        print(f"\n{NO_SCORE}")
        return folder / "run"
    best = throng("train", INPUTS / "fine_tune.toml", *keys, watching(folder))["best"]
    print(f"\nMAP@R on unseen identities: {best['start_score']:.3f} before training, {best['score']:.3f} after.")
    if best["step"] == 0:
        print("Training never beat the model as it came, so that is what is kept. docs/fine-tuning.md has what to try.")
    return folder / "run" / "best.h5"


def main() -> None:
    """./run has checked the arguments."""
    folder = new_folder()
    match [Path(argument) for argument in sys.argv[1:]]:
        case [photos, start]:
            model = fine_tune(photos, start, folder)
        case [photos]:
            model = on_photos(photos, folder)
        case _:
            model = on_generated_identities(folder)
    report = ["throng-report", str(folder / "run"), "--out", str(folder / "report")]
    subprocess.run(report, check=True, stdout=subprocess.DEVNULL)
    print(f"The model is in {model}. Its report is {folder / 'report' / 'index.html'}")


if __name__ == "__main__":
    main()
