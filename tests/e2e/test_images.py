"""Pictures decode as Pillow decodes them. `inspect --preview` of a one-image batch shows what the network gets."""

import io
import subprocess
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from harness import built, refused, shared, throng
from pictures import encoded, picture, pixels, samples, write_files
from PIL import Image, ImageOps


def decoded_by_throng(folder):
    """For each file its pixels, or the reason why it is refused."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    subprocess.run([built("decoding_program"), *files], check=True)
    return {
        path: pixels(Path(f"{path}.ppm").read_bytes())
        if Path(f"{path}.ppm").exists()
        else Path(f"{path}.refused").read_text()
        for path in files
    }


def decoded_by_pillow(path):
    try:
        image = ImageOps.exif_transpose(Image.open(path))
        image.load()
    except OSError:
        return None
    if image.mode.startswith("I"):  # Pillow would clip it
        return np.repeat(np.asarray(image)[:, :, None] / 257, 3, axis=2)
    return np.asarray(image.convert("RGB"))


def assert_as_pillow(folder):
    """Returns how many files both read."""
    read = 0
    for path, ours in decoded_by_throng(folder).items():
        theirs = decoded_by_pillow(path)
        if theirs is None:
            assert isinstance(ours, str) and ours, f"{path.name} is to be refused with a reason"
            continue
        assert not isinstance(ours, str), f"{path.name}: {ours}"
        sixteen_bits = path.read_bytes()[1:4] == b"PNG" and path.read_bytes()[24] == 16
        np.testing.assert_allclose(ours.astype(float), theirs, atol=1 if sixteen_bits else 0, err_msg=path.name)
        read += 1
    return read


def test_every_format_and_kind_whatever_its_name(tmp_path):
    base = Image.open(io.BytesIO(picture(1, "PNG", (21, 14))))
    files = {
        f"{kind}-{mode}.JPG": encoded(base.convert(mode), kind)
        for kind, modes in {
            "JPEG": ["RGB", "L", "CMYK"],
            "PNG": ["1", "L", "LA", "P", "RGB", "RGBA"],
            "PPM": ["1", "L", "RGB"],
            "BMP": ["1", "L", "P", "RGB", "RGBA"],
            "WEBP": ["RGB", "RGBA"],
            "GIF": ["L", "P"],
            "TIFF": ["1", "L", "P", "RGB", "RGBA"],
        }.items()
        for mode in modes
    }
    files["progressive"] = encoded(base, "JPEG", progressive=True)
    files["lossless"] = encoded(base, "WEBP", lossless=True)
    files["deep"] = encoded(Image.fromarray(np.asarray(base)[:, :, 0].astype(np.uint16) * 257), "PNG")
    files["interlaced"] = encoded(base.resize((20, 30)), "GIF", interlace=True)
    files["animated"] = encoded(base, "GIF", save_all=True, append_images=[ImageOps.invert(base)])
    files["compressed"] = encoded(base, "TIFF", compression="tiff_lzw")
    files["without-end"] = encoded(base, "PNG")[:-12]
    files["plain"] = b"P3\n# a comment\n2 1\n15\n15 0 0  0 7 15\n"
    for turn in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = turn
        for kind in "JPEG", "PNG", "WEBP", "TIFF":
            files[f"turned-{turn}-{kind}"] = encoded(base, kind, exif=exif)
    assert assert_as_pillow(write_files(tmp_path, files)) == len(files)


@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.parametrize(("suite", "ending", "readable"), [("pngsuite", ".png", 161), ("jpegsuite", ".jpg", 199)])
def test_the_conformance_suites(suite, ending, readable, tmp_path):
    with tarfile.open(shared(f"data/formats/{suite}.tar.gz")) as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive if member.name.endswith(ending)}
    assert assert_as_pillow(write_files(tmp_path, files)) == readable


def test_a_preview_is_what_the_network_gets_and_red_stays_red(tmp_path):
    red = encoded(Image.new("RGB", (30, 20), (255, 0, 0)), "PNG")
    data, preview = tmp_path / "data", tmp_path / "preview.png"
    throng("pack", write_files(tmp_path / "source", {f"a/{number}.png": red for number in range(4)}), "--out", data)
    throng("inspect", data, "--preview", preview, "data.size=16", "backbone.arch=adaface_ir")
    sheet = pixels(preview.read_bytes())
    assert sheet.shape == (34, 34, 3)
    assert (sheet[:16, :16] == (255, 0, 0)).all()
    assert "--force" in refused("inspect", data, "--preview", preview)
    throng("inspect", data, "--preview", preview, "--force", "data.size=16", "augment.crop=1")
    assert {tuple(colour) for colour in pixels(preview.read_bytes()).reshape(-1, 3)} == {
        (255, 0, 0),
        (0, 0, 0),
        (255, 255, 255),
    }


def test_alignment_reproduces_the_aligned_faces(tmp_path):
    with zipfile.ZipFile(shared("data/lfw/unaligned.zip")) as archive:
        archive.extractall(tmp_path / "source")
    (landmarks,) = (tmp_path / "source").rglob("*.txt")
    throng("pack", landmarks.parent, "--landmarks", landmarks, "--out", tmp_path / "data")
    with zipfile.ZipFile(shared("data/lfw/test.zip")) as archive:
        aligned = {Path(name).name: name for name in archive.namelist()}
        errors = [
            np.abs(pixels(sample.image) - pixels(archive.read(aligned[Path(sample.name).name])).astype(float)).mean()
            for sample in samples(tmp_path / "data")
        ]
    assert len(errors) == 31
    assert max(errors) < 3, "half a pixel's shift gives 5"
