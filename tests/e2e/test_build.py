"""How the program was compiled, and the check of its layers."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from devices import is_cuda_build
from harness import ROOT

BUILD = Path(shutil.which("throng") or "").resolve().parents[1]


def test_every_source_of_a_release_is_optimised_and_fortified():
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    of_program = {each["file"]: each["command"] for each in commands if "/tests/" not in each["output"]}
    of_the_other_build = "simulated/*" if is_cuda_build() else "cuda*"
    sources = [path for path in (ROOT / "src").rglob("*.cpp") if not path.match(of_the_other_build)]
    assert len(sources) > 150
    for source in sources:
        flags = shlex.split(of_program[str(source)])
        assert [flag for flag in flags if flag.startswith("-O")][-1] in ("-O2", "-O3"), source
        assert [flag for flag in flags if "_FORTIFY_SOURCE" in flag][-1] == "-D_FORTIFY_SOURCE=2", source


@pytest.mark.parametrize(
    ("file", "header", "complaint"),
    [
        ("train/step.cpp", "objective/objective.hpp", None),
        ("tower/tower.cpp", "tower/native/native_spec.hpp", None),
        ("tower/native/a.cpp", "train/trainer.hpp", "only the layers above it"),
        ("train/step.cpp", "objective/classes/sharded_head.hpp", "the classes objective belongs to"),
        ("run/checkpoints/a.cpp", "tower/native/network.hpp", "the native tower belongs to"),
        ("search/a.cpp", "device/cpu/int16_product.hpp", "belongs to device"),
        ("optim/a.cpp", "ATen/ATen.h", "LibTorch belongs to"),
        ("misc/a.cpp", "vector", "not in the layer table"),
    ],
)
def test_the_layer_check_refuses_what_the_manual_forbids(file, header, complaint, tmp_path):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f'#include "{header}"\n')
    done = subprocess.run([sys.executable, ROOT / ".ci/check_layers.py", tmp_path], capture_output=True, text=True)
    assert done.returncode == (1 if complaint else 0)
    assert (complaint or "") in done.stderr
