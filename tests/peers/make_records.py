"""Writes tests/fixtures/mxnet with MXNet itself. Needs mxnet 1.9, and so Python 3.11 or older with NumPy 1.23."""

import hashlib
import io
import json
import struct
from pathlib import Path

from mxnet import recordio
from PIL import Image

FOLDER = Path(__file__).resolve().parents[1] / "fixtures" / "mxnet"
MAGIC = struct.pack("<I", 0xCED7230A)
LABELS = [1, 1, 1, 4, 4, 9, 9, 9]


def picture(number):
    """Every third has the marker in a comment, twice in a row and at every alignment, so that MXNet splits it."""
    encoded = io.BytesIO()
    comment = (MAGIC * 2 + b".") * 4 if number % 3 == 0 else b"whole"
    Image.new("RGB", (8, 8), (30 * number, 200, 90)).save(encoded, "JPEG", comment=comment, optimize=True)
    return encoded.getvalue()


def write(layout, records):
    (FOLDER / layout).mkdir(parents=True, exist_ok=True)
    writer = recordio.MXIndexedRecordIO(str(FOLDER / layout / "train.idx"), str(FOLDER / layout / "train.rec"), "w")
    for key, label, image in records:
        writer.write_idx(key, recordio.pack(recordio.IRHeader(0, label, key, 0), image))
    writer.close()


def main():
    images = [picture(number) for number in range(len(LABELS))]
    write("flat", zip(range(len(LABELS)), LABELS, images, strict=True))
    with_arrays = [(key + 1, [label, 0.5], images[key]) for key, label in enumerate(LABELS)]
    identities = [(9, [1, 4], b""), (10, [4, 6], b""), (11, [6, 9], b"")]
    write("insightface", [*with_arrays, (0, [9, 12], b""), *identities])
    listed = [[str(label), hashlib.sha256(image).hexdigest()] for label, image in zip(LABELS, images, strict=True)]
    (FOLDER / "expected.json").write_text(json.dumps(listed, indent=0) + "\n")


if __name__ == "__main__":
    main()
