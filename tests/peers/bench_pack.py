"""Packing's speed from zips, and its time and memory at two sizes."""

import io
import multiprocessing
import os
import shutil
import sys
import tarfile
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import ROOT, SHARED
from measuring import MIB, generated, in_turn, on_cores, ours
from pictures import picture, samples, write_files
from results import Limit, Result, Target
from zips import encrypted_zip

IMAGES_PER_CLASS = 20  # as in WebFace42M
ARCHIVES = 70
ZIPS = 14  # WebFace42M's folders 0 and 1
RANKS = 2


def download(folder: Path, images: int) -> Path:
    """Tar files of 16 x 16 JPEGs, laid out as WebFace42M's zips are."""
    pictures = [picture(seed, size=(16, 16)) for seed in range(1000)]
    template = io.BytesIO()
    with tarfile.open(fileobj=template, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for image in range(images // ARCHIVES):
            member = tarfile.TarInfo(f"WebFace260M/0099_{image // IMAGES_PER_CLASS}/{image}.jpg")
            member.size = len(pictures[image % 1000])
            archive.addfile(member, io.BytesIO(pictures[image % 1000]))
    source = folder / f"download-{images}"
    for number in range(ARCHIVES):
        # Each archive has its own classes. Their digits add up as "0099" does, so the tar's checksums still hold.
        content = template.getvalue().replace(b"M/0099_", f"M/{number:02}{99 - number:02}_".encode())
        write_files(source, {f"{number // 7}/{number // 7}_{number % 7}.tar": content})
    return source


def pack(folder: Path) -> Iterator[str]:
    """0.3 and 3 million images of 16 x 16 pixels, 20 to a class, from 70 archives on two ranks"""
    sources = {images: download(folder, images) for images in (301_000, 3_010_000)}
    os.sync()
    # With a sixteenth of the usual size, the larger set has as many runs and shards as 50 GB of faces would.
    for shard_size in "256MiB", "16MiB":
        costs = []
        for images, source in sources.items():
            start = time.perf_counter()
            result = ours("pack", source, "--out", folder / "packed", "--shard-size", shard_size, ranks=2)
            costs.append((time.perf_counter() - start) / images)
            shutil.rmtree(folder / "packed")
            yield (
                f"{result['images']:,} images in {result['shards']} shards of {shard_size}: "
                f"{costs[-1] * 1e6:.1f} microseconds an image, at most {max(result['peak_bytes']) / MIB:.0f} MiB a rank"
            )
        yield f"ten times the images take {costs[1] / costs[0]:.2f} times as long an image"


def face_jpegs(folder: Path) -> list[bytes]:
    """LFW's aligned faces, or generated ones where ../shared is missing."""
    source = SHARED / "data/lfw/train.zip"
    if not source.exists():
        return [sample.image for sample in samples(generated(folder, 1000, 9525, 112))]
    with zipfile.ZipFile(source) as archive:
        return [archive.read(name) for name in archive.namelist() if name.endswith(".jpg")]


def zip_paths(source: Path) -> list[Path]:
    return [source / f"{number // 7}/{number // 7}_{number % 7}.zip" for number in range(ZIPS)]


def members_of(path: Path, faces: list[bytes], numbers: range) -> dict[str, bytes]:
    """Named as WebFace42M's are."""
    files = {}
    for number in numbers:
        face = faces[number % len(faces)]
        comment = b"\xff\xfe\x00\x0a%08d" % number  # so that no two copies of a face have the same bytes
        name = f"WebFace260M/{path.stem}_{number // IMAGES_PER_CLASS:07}/0_{number % IMAGES_PER_CLASS}.jpg"
        files[name] = face[:2] + comment + face[2:]
    return files


def write_plain_zip(path: Path, faces: list[bytes], numbers: range) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members_of(path, faces, numbers).items():
            archive.writestr(name, content)


def write_plain_zips(source: Path, faces: list[bytes], each: int) -> None:
    jobs = [(path, faces, range(n * each, (n + 1) * each)) for n, path in enumerate(zip_paths(source))]
    with multiprocessing.Pool(RANKS) as pool:
        pool.starmap(write_plain_zip, jobs, chunksize=1)


def write_encrypted_zips(source: Path, faces: list[bytes], each: int, password: str) -> None:
    """bsdtar encrypts only loose files, which is slow. So the zips are copies of the first, with their own classes."""
    first, *others = zip_paths(source)
    content = encrypted_zip(first, members_of(first, faces, range(each)), password).read_bytes()
    for path in others:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.replace(f"260M/{first.stem}_".encode(), f"260M/{path.stem}_".encode()))


def whole_run(program: Callable[[], dict], out: Path, images: int) -> dict:
    """Times a program that writes `images` to `out`, from before it starts until it has ended."""
    start = time.perf_counter()
    result = program()
    seconds = time.perf_counter() - start
    assert result["images"] == images, result
    shutil.rmtree(out)
    os.sync()
    return result | {"seconds_per_step": seconds}


def pack_and_limit(arguments: list, out: Path, images: int, rounds: int) -> tuple[float, Limit]:
    os.sync()
    packed, bare = in_turn(
        lambda: whole_run(lambda: ours("pack", *arguments, "--out", out, ranks=RANKS), out, images),
        lambda: ours("bench", "unzip", *arguments, ranks=RANKS),
        rounds=rounds,
    )
    assert bare["images"] == images, bare
    return packed["seconds_per_step"], Limit("bare inflating and decoding", bare["seconds_per_step"])


def pack_zips(folder: Path, images: int = 210_000, rounds: int = 3) -> Iterator[Result | str]:
    """112 x 112 faces from deflated zips to shards on the disk, on two ranks; then from zips with a password"""
    faces, source, out = face_jpegs(folder), folder / "download", folder / "packed"
    write_plain_zips(source, faces, images // ZIPS)
    seconds, limit = pack_and_limit([source], out, images, rounds)
    # To save time, the peer has one round.
    script = [sys.executable, ROOT / "tests/peers/pack_peer.py", source, "--out", out, "--processes", RANKS]
    peers = {"zipfile and Pillow": whole_run(lambda: on_cores(RANKS, script), out, images)["seconds_per_step"]}
    yield Result(f"`pack`, {images:,} faces from zips, two ranks", seconds, peers, limit, Target(share=0.8))
    yield f"{images / seconds:,.0f} images/s"
    shutil.rmtree(source)

    # This has no peer: zipfile decrypts in Python, a byte at a time.
    (folder / "password").write_text("faces")
    write_encrypted_zips(source, faces, images // ZIPS, "faces")
    seconds, limit = pack_and_limit([source, "--password-file", folder / "password"], out, images, rounds)
    limit = Limit("bare decrypting, inflating and decoding", limit.seconds)
    yield Result(f"`pack`, {images:,} faces from ZipCrypto zips, two ranks", seconds, {}, limit, Target(share=0.8))
    yield f"{images / seconds:,.0f} images/s"


SPEED = {"pack-zips": pack_zips}
BENCHMARKS = {"pack": pack}
