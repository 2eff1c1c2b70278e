import pytest
from harness import shared, throng
from two_towers import clip_file, open_clip_model_fixture, siglip_file  # noqa: F401


@pytest.fixture(scope="session")
def lfw(tmp_path_factory):
    """The training half of LFW, packed."""
    folder = tmp_path_factory.mktemp("lfw") / "train"
    result = throng("pack", shared("data/lfw/train.zip"), "--out", folder, ranks=2)
    assert (result["images"], result["classes"]) == (9525, 4038)
    return folder
