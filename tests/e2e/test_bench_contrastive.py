"""`throng bench contrastive`."""

import pytest
from harness import refused, throng


@pytest.mark.parametrize("loss", ["clip", "siglip"])
def test_bench_contrastive_checks_what_it_times(loss):
    options = ["--batch", 1101, "--dimensions", 16, "--loss", loss, "--tile-texts", 400, "--steps", 1]
    result = throng("bench", "contrastive", *options, ranks=2)
    assert result["passed"]
    assert 0 < max(result["errors"].values()) < 1e-5
    assert result["seconds_per_step"] > 0
    assert len(result["rank_peak_bytes"]) == len(result["rank_planned_bytes"]) == 2
    assert result["planned_bytes"] < result["peak_bytes"]


def test_bench_contrastive_refuses_a_batch_beyond_the_memory():
    assert "Lower --batch" in refused("bench", "contrastive", "--batch", 1 << 24, "--dimensions", 65536)
