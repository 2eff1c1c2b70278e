"""Tiny models of two towers, each imported once in a session, and the same models in open_clip."""

import json
import sys
import zipfile
from pathlib import Path

import pytest
from harness import ROOT

TEXT = {"context_length": 16, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 2}
CLIP_CONFIG = {
    "embed_dim": 32,
    "vision_cfg": {"image_size": 32, "patch_size": 8, "width": 32, "head_width": 16, "layers": 2},
    "text_cfg": TEXT,
}
# A ModifiedResNet, which has BatchNorm. At 64 pixels its last map is 2 x 2, so it can train on one image.
SIGLIP_CONFIG = {
    "embed_dim": 32,
    "vision_cfg": {"image_size": 64, "width": 4, "head_width": 32, "layers": [1, 1, 1, 1]},
    "text_cfg": TEXT,
}


def import_config(config, out, *options):
    """Imports an open_clip configuration with random weights, in this process. The configuration stays beside `out`."""
    if str(ROOT / "import") not in sys.path:
        sys.path.insert(0, str(ROOT / "import"))
    from throng_import import cli

    # open_clip knows a configuration by its file's name, and picks another tokenizer if that has "siglip" in it.
    config_path = out.with_name(f"tiny_{out.stem.replace('siglip', 'sigmoid')}.json")
    config_path.write_text(json.dumps(config))
    arguments = [f"open_clip:{config_path}", "--random-weights", "--no-inspect", "--out", out, *options]
    assert cli.main(list(map(str, arguments))) == 0
    return out


def description_of(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("archive/extra/throng.json"))


def open_clip_model(path):
    """The model of a .pt2 in open_clip, with the same weights, in eval mode. Each call makes a new one."""
    import open_clip
    import torch

    model = eval(description_of(path)["loads_into"], {"open_clip": open_clip})
    model.load_state_dict(torch.export.load(Path(path)).state_dict)
    return model.eval()


@pytest.fixture(scope="session", name="open_clip_model")
def open_clip_model_fixture():
    return open_clip_model


@pytest.fixture(scope="session")
def clip_file(tmp_path_factory):
    """The .pt2 of CLIP_CONFIG, which has no bias."""
    return import_config(CLIP_CONFIG, tmp_path_factory.mktemp("clip") / "clip.pt2")


@pytest.fixture(scope="session")
def siglip_file(tmp_path_factory):
    """The .pt2 of SIGLIP_CONFIG, with a scale of 10 and a bias of -10."""
    return import_config(SIGLIP_CONFIG, tmp_path_factory.mktemp("siglip") / "siglip.pt2", "--siglip")
