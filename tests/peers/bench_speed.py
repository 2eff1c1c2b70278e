"""The benchmarks that have a peer."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import itemgetter
from pathlib import Path

from bench_data import faces
from harness import ROOT, command
from measuring import GIB, MIB, generated, in_turn, job, on_cores, ours, peer, python_of


def beside(name, theirs, mine):
    seconds = theirs["seconds_per_step"]
    return f"{name}: {seconds:.3g} s; Throng is {seconds / mine['seconds_per_step']:.2f} x as fast"


def backbone(_):
    """an IR-18 training step, 112 x 112, batch 16, one core"""
    work = ["--arch", "iresnet18", "--batch", 16, "--steps", 3]
    mine, eager, compiled = in_turn(
        partial(ours, "bench", "backbone", *work, "--precision", "bf16"),
        *(partial(peer, "backbone", *work, "--mode", mode, "--warmup", 1) for mode in ("eager", "compile")),
    )
    yield f"Throng: {mine['seconds_per_step']:.3g} s, {mine['images_per_s']:.1f} images/s"
    yield beside("PyTorch, eager", eager, mine)
    yield beside("PyTorch, compiled", compiled, mine)
    lean = peer("backbone", *work, "--steps", 2, "--warmup", 0, "--allocator", "plain")["step_bytes"]
    yield f"a step adds {mine['step_bytes'] / MIB:.0f} MiB to Throng, and {lean / MIB:.0f} MiB to eager PyTorch"


def head(_):
    """a head step, 257,488 classes, batch 1,024, rate 0.2, one core"""
    work = ["--classes", 257488, "--batch", 1024, "--dim", 512, "--rate", 0.2, "--steps", 5]
    mine, theirs = in_turn(partial(ours, "bench", "head", *work, "--precision", "bf16"), partial(peer, "head", *work))
    yield f"Throng: {mine['seconds_per_step']:.3g} s in {mine['peak_bytes'] / GIB:.2f} GiB"
    yield f"{mine['share_of_product']:.0%} of the plain product's {mine['product_gflops']:.0f} GFLOP/s"
    yield beside(f"Partial FC, in {theirs['peak_bytes'] / GIB:.2f} GiB", theirs, mine)


def trained(folder, data, *keys, ranks):
    """IR-18 at a sample rate of 0.2. The run's checkpoint is removed."""
    result = ours("train", *job(folder, data, "backbone.arch=iresnet18", "head.sample_rate=0.2", *keys), ranks=ranks)
    Path(result["checkpoint"]).unlink()
    return result | {"seconds_per_step": result["step_seconds"]["median"]}


def training(folder):
    """whole training from shards: IR-18, 500,000 classes, rate 0.2, batch 128, two ranks"""
    data = generated(folder, 500_000, 1024, 112)
    mine, theirs = in_turn(
        partial(trained, folder, data, "train.batch=128", "train.micro_batch=64", "train.max_steps=3", ranks=2),
        partial(peer, "training", "--data", data, "--batch", 128, "--rate", 0.2, "--steps", 3, ranks=2),
    )
    yield f"Throng: {mine['seconds_per_step']:.3g} s in {max(mine['peak_bytes']) / GIB:.2f} GiB a rank"
    yield beside(f"DDP and Partial FC, in {theirs['peak_bytes'] / GIB:.2f} GiB a rank", theirs, mine)


def retrieval(_):
    """exact search of 20,480 x 20,480 x 512, one core"""
    for what, options, name in ("top 10", [], "faiss"), ("ranks in both directions", ["--paired"], "open_clip"):
        mine, theirs = in_turn(
            partial(ours, "bench", "retrieve", "--queries", 20480, "--dim", 512, "--steps", 1, *options),
            partial(peer, "retrieval", name, "--rows", 20480, "--dim", 512, "--steps", 1),
            rounds=5,
        )
        yield f"Throng, {what}: {mine['seconds_per_step']:.3g} s, {mine['gflops']:.0f} GFLOP/s"
        yield beside(name, theirs, mine)


def ffcv(folder):
    """112 x 112 JPEG faces from the page cache to a flipped and normalised batch of 128, one core"""
    python = python_of("ffcv")
    if python is None:
        yield "not measured: FFCV did not install"
        return
    work = ["--data", faces(folder, 2), "--batch", 128, "--steps", 200]
    pool = "NUMBA_THREADING_LAYER=omp"  # on one core, the default of TBB can hang at Python's exit
    mine, theirs = in_turn(
        partial(ours, "bench", "loader", *work),
        partial(on_cores, 1, ["env", pool, python, ROOT / "tests/peers/loader_peer.py", *work]),
    )
    yield f"Throng: {mine['seconds_per_step']:.3g} s, {mine['images_per_s']:.0f} images/s"
    yield beside("FFCV", theirs, mine)


def two_ranks(folder):
    """one rank to two with the same work on each: IR-18, 16 images and 50,000 classes a rank"""

    def on(ranks):
        keys = [f"train.batch={16 * ranks}", "train.micro_batch=16", "train.max_steps=8"]
        return trained(folder, generated(folder, 50_000 * ranks, 512, 112), *keys, ranks=ranks)

    def backbones(count):
        """The slowest of so many that run at once, and share nothing but the machine."""
        work = command("bench", "backbone", "--arch", "iresnet18", "--batch", 16, "--precision", "bf16", "--json")
        with ThreadPoolExecutor(count) as pool:
            return max(pool.map(on_cores, [count] * count, [work] * count), key=itemgetter("seconds_per_step"))

    one, two, alone, together = in_turn(*(partial(work, count) for work in (on, backbones) for count in (1, 2)))
    for result in one, two:
        phases = ", ".join(f"{name} {value:.2f}" for name, value in result["ranks"][0]["seconds"].items() if value)
        yield f"{len(result['ranks'])}: {result['seconds_per_step']:.3g} s ({phases})"
    yield f"efficiency {one['seconds_per_step'] / two['seconds_per_step']:.0%}"
    yield f"and of two backbones that never communicate: {alone['seconds_per_step'] / together['seconds_per_step']:.0%}"


BENCHMARKS = {function.__name__: function for function in (backbone, head, training, retrieval, ffcv, two_ranks)}
