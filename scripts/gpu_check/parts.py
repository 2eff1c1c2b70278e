"""What the check runs, and each part's share of the time. The budgets add up to the default of 570 s."""

import json
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .schedule import Json, Part, Stage, last_json_line


@dataclass(frozen=True)
class Sizes:
    networks: dict[str, float]  # with each one's budget under torch.compile, which traces it again
    trained: str
    precision: str
    pixels: int
    batch: int
    steps: int
    training_steps: int
    classes: int
    head_batch: int
    queries: int
    gallery: int


SIZES = {
    # The head is one GPU's share of WebFace42M on eight.
    "full": Sizes(
        networks={"iresnet50": 28, "iresnet100": 45, "vit_b": 30},
        trained="iresnet100",
        precision="bf16",
        pixels=112,
        batch=128,
        steps=20,
        training_steps=48,
        classes=257_488,
        head_batch=1024,
        queries=32_768,
        gallery=262_144,
    ),
    "small": Sizes(
        networks={"iresnet18": 50, "vit_t": 53},
        trained="iresnet18",
        precision="fp32",  # PyTorch's bf16 crawls on a CPU that has no instructions for it
        pixels=32,
        batch=8,
        steps=2,
        training_steps=24,
        classes=2000,
        head_batch=64,
        queries=512,
        gallery=2048,
    ),
}
SAMPLE_RATE = 0.2
DIMENSIONS = 512
EPOCH_STEPS = 8  # so few that the loss falls within the run, which a lost update then shows in
# The first stage runs many programs at once, and each would take all cores.
SHARING_CORES = {"OMP_WAIT_POLICY": "passive", "TORCHINDUCTOR_COMPILE_THREADS": "4"}


def summary_with_losses(run: Path, output: str) -> Json:
    summary = last_json_line(output)
    losses = [json.loads(line)["loss"] for line in (run / "metrics.jsonl").read_text().splitlines()]
    shutil.rmtree(run)  # for its checkpoint's size
    return summary | {"seconds_per_step": summary["step_seconds"]["median"], "losses": losses}


@dataclass(frozen=True)
class Plan:
    """Its commands run in the bundle's share/throng, where the tests find their files."""

    bundle: Path
    device: str  # cuda or cpu
    sizes: Sizes
    ranks: int
    scratch: Path

    def stages(self) -> list[Stage]:
        machine = Part("machine", [sys.executable, Path(__file__).with_name("machine.py"), self.bundle / "bundle.json"])
        compiling, timed = [], []
        for name, ours, theirs, compile_budget in self.comparisons():
            compiled = [*theirs, "--mode", "compile"]
            # Compiling takes minutes, so it is done beside the tests, and the timed run finds PyTorch's cache filled.
            compiling.append(Part(f"{name}/compiling", [*compiled, "--steps", 1], None, SHARING_CORES))
            timed += [
                Stage(11, [Part(f"{name}/throng", ["throng", "bench", *ours, "--json"])]),
                Stage(13, [Part(f"{name}/eager", theirs)]),
                Stage(compile_budget, [Part(f"{name}/compile", compiled)]),
            ]
        return [Stage(20, [machine]), Stage(200, [*self.tests(), *compiling]), *self.training(), *timed]

    def peer(self, name: str, *arguments: object) -> list[object]:
        return [sys.executable, f"tests/peers/{name}_peer.py", "--device", self.device, *arguments]

    def tests(self) -> list[Part]:
        on_ranks = ["mpirun", "-n", self.ranks] if self.ranks > 1 else []
        programs: dict[str, Sequence[object]] = {
            "kernels": ["kernel_tests"],
            "unit": ["unit_tests"],
            "mpi": [*on_ranks, "mpi_tests"],
        }
        if self.device == "cuda":
            for tool in "memcheck", "racecheck":
                sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", 1, "--print-limit", 10]
                programs[tool] = [*sanitizer, self.bundle / "bin/kernel_tests"]
        environment = SHARING_CORES | {"RC_PARAMS": "seed=1", "TMPDIR": str(self.scratch)}
        selftest = [*on_ranks, "throng", "selftest", "--folder", self.scratch, "--json"]
        return [
            Part("selftest", selftest, environment=SHARING_CORES),
            *(Part(f"tests/{name}", [*run, "--gtest_brief=1"], None, environment) for name, run in programs.items()),
        ]

    def training(self) -> list[Stage]:
        sizes, data = self.sizes, self.scratch / "data"
        synth = ["throng", "synth", "--classes", sizes.classes, "--images", EPOCH_STEPS * sizes.batch]
        stages = [Stage(7, [Part("training/data", [*synth, "--size", sizes.pixels, "--out", data, "--json"])])]
        keys = {
            "data.train": data,
            "data.size": sizes.pixels,
            "backbone.arch": sizes.trained,
            "head.sample_rate": SAMPLE_RATE,
            "train.batch": sizes.batch,
            "train.precision": sizes.precision,
            "train.max_steps": sizes.training_steps,
            "optimizer.lr": 0.001,  # at which rounding does not send two runs their own ways
        }
        deck = self.scratch / "defaults.toml"
        deck.touch()
        for name, graphs in ("graphs", "true"), ("plain", "false"):
            run = self.scratch / name
            overrides = [f"{key}={value}" for key, value in (keys | {"train.graphs": graphs, "output": run}).items()]
            command = ["throng", "train", deck, *overrides, "--json"]
            stages.append(Stage(30, [Part(f"training/{name}", command, partial(summary_with_losses, run))]))
        work = ["--arch", sizes.trained, "--size", sizes.pixels, "--classes", sizes.classes, "--batch", sizes.batch]
        work += ["--rate", SAMPLE_RATE, "--precision", sizes.precision]
        peer = self.peer("training", *work, "--warmup", 5, "--steps", sizes.steps)
        return [*stages, Stage(28, [Part("training/arcface_torch", peer)])]

    def comparisons(self) -> list[tuple[str, list[object], list[object], float]]:
        """Each one's name, the arguments of `throng bench`, the peer's command, and its budget under torch.compile."""
        sizes = self.sizes
        comparisons: list[tuple[str, list[object], list[object], float]] = []
        work: list[object]
        for arch, budget in sizes.networks.items():
            work = ["--arch", arch, "--size", sizes.pixels, "--batch", sizes.batch, "--precision", sizes.precision]
            work += ["--warmup", 4, "--steps", sizes.steps]
            as_the_peer = ["backbone.drop_path=0", "backbone.mask_ratio=0"] if arch.startswith("vit") else []
            comparisons.append((arch, ["backbone", *work, *as_the_peer], self.peer("backbone", *work), budget))
        work = ["--classes", sizes.classes, "--batch", sizes.head_batch, "--dim", DIMENSIONS, "--rate", SAMPLE_RATE]
        work += ["--precision", sizes.precision, "--steps", sizes.steps]
        comparisons.append(("head", ["head", *work], self.peer("head", *work), 17))
        work = ["--queries", sizes.queries, "--gallery", sizes.gallery, "--dim", DIMENSIONS, "-k", 10, "--steps", 3]
        comparisons.append(("search", ["retrieve", *work], self.peer("search", *work), 15))
        return comparisons


def only(stages: Sequence[Stage], names: Sequence[str]) -> list[Stage]:
    """The parts that have one of these names, or have one before the slash."""
    groups = dict.fromkeys(part.name.split("/")[0] for stage in stages for part in stage.parts)
    known = {part.name for stage in stages for part in stage.parts} | set(groups)
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"no part is named {', '.join(unknown)}. Choose from {', '.join(groups)}.")
    wanted = set(names)
    if wanted & {"training/graphs", "training/plain"}:
        wanted.add("training/data")
    chosen = (
        Stage(stage.budget, [part for part in stage.parts if wanted & {part.name, part.name.split("/")[0]}])
        for stage in stages
    )
    return [stage for stage in chosen if stage.parts]
