"""Throng's tokenizer without a model, for the tests and the benchmark."""

import csv
import io
import json
import subprocess
import sys
import zipfile

from harness import PATIENCE_S, ROOT, built, shared

sys.path.append(str(ROOT / "import"))
from throng_import.messages import InputError  # noqa: E402
from throng_import.tokenizer import definition  # noqa: E402

__all__ = ["InputError", "definition", "emoji_captions", "tokenised"]


def tokenised(tokenizer, texts, folder):
    """What tests/support/tokenizing_main.cpp prints for the definition of open_clip's `tokenizer`."""
    (folder / "definition.json").write_bytes(definition(tokenizer))
    (folder / "texts.json").write_text(json.dumps(texts))
    program = [built("tokenizing_program"), folder / "definition.json", folder / "texts.json"]
    return json.loads(subprocess.run(program, stdout=subprocess.PIPE, check=True, timeout=PATIENCE_S).stdout)


def emoji_captions():
    with zipfile.ZipFile(shared("data/emoji.zip")) as archive:
        tables = [archive.read(name).decode() for name in archive.namelist() if name.endswith(".csv")]
    return [row["title"] for table in tables for row in csv.DictReader(io.StringIO(table), delimiter="\t")]
