"""What people write instead of `throng pack`: it checks each picture of some zips, and writes RecordIO files.

It takes the quickest ways that its libraries have, and it neither shuffles nor can resume.
"""

import argparse
import io
import json
import multiprocessing
import os
import struct
import zipfile
from pathlib import Path

from PIL import Image

MAGIC = 0xCED7230A
RECORD_HEADER = struct.Struct("<IIIfQQ")  # the magic and the length; then no further labels, the label and two ids
LABEL_BYTES = 24


def convert(source: Path, out: Path) -> int:
    classes: dict[str, int] = {}
    images = 0
    with zipfile.ZipFile(source) as archive, open(out / f"{source.stem}.rec", "wb", buffering=2**22) as records:
        for member in archive.infolist():
            if member.is_dir():
                continue
            jpeg = archive.read(member)
            picture = Image.open(io.BytesIO(jpeg), formats=["JPEG"])
            picture.draft("RGB", (1, 1))  # at an eighth of its size, as Throng checks it
            picture.load()
            label = classes.setdefault(member.filename.rpartition("/")[0], len(classes))
            records.write(RECORD_HEADER.pack(MAGIC, LABEL_BYTES + len(jpeg), 0, label, images, 0))
            records.write(jpeg + bytes(-len(jpeg) % 4))
            images += 1
        records.flush()
        os.fsync(records.fileno())
    return images


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("download", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--processes", type=int, required=True)
    options = parser.parse_args()
    options.out.mkdir()
    jobs = [(source, options.out) for source in sorted(options.download.rglob("*.zip"))]
    with multiprocessing.Pool(options.processes) as pool:
        print(json.dumps({"images": sum(pool.starmap(convert, jobs, chunksize=1))}))


if __name__ == "__main__":
    main()
