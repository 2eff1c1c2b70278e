"""`throng selftest` and `throng bench comm`."""

from collections import Counter

import pytest
from devices import is_cpu, is_peak_of_small_job, is_simulated
from harness import refused, run, throng


def test_selftest_passes_on_three_ranks_and_leaves_nothing(tmp_path):
    result = throng("selftest", ranks=3, cwd=tmp_path)
    assert result["passed"]
    parts = Counter(check["part"] for check in result["checks"])
    assert set(parts) >= {"collectives", "kernels", "I/O"}
    assert (parts["networks"], parts["optimisers"], parts["checkpoint"]) == (6 * 3, 4, 3)
    assert [place["rank"] for place in result["placement"]] == [0, 1, 2]
    assert is_simulated() or result["bytes_per_s"]["within_host"] > 0
    assert result["bytes_per_s"]["between_hosts"] is None
    assert not list(tmp_path.iterdir())


def test_selftest_runs_without_a_launcher(tmp_path):
    text = run("selftest", "--folder", tmp_path).stdout
    assert "rank 0: " in text
    assert "FAILED" not in text
    assert text.endswith("checks passed.\n")


def test_selftest_refuses_a_folder_that_cannot_be_written(tmp_path):
    (tmp_path / "file").write_text("mine")
    errors = refused("selftest", "--folder", tmp_path / "file", ranks=2)
    assert errors.count("--folder") == 1
    assert (tmp_path / "file").read_text() == "mine"


def test_bench_comm_gives_what_a_projection_needs():
    result = throng("bench", "comm", "--max-size", "4KiB", "--steps", 2, ranks=2)
    assert (result["ranks"], result["hosts"], result["backend"]) == (2, 1, "MPI" if is_cpu() else "NCCL")
    assert set(result["operations"]) == {"all_reduce", "all_gather", "reduce_scatter", "exchange"}
    assert [row["bytes"] for row in result["operations"]["all_reduce"]] == [8, 128, 2048, 4096]
    assert result["bandwidth_bytes_per_s"] == pytest.approx(4096 / result["seconds_per_step"])
    assert result["latency_s"] > 0
    assert is_peak_of_small_job(result["peak_bytes"])


def test_bench_comm_claims_no_link_on_one_rank():
    result = throng("bench", "comm", "--max-size", "1KiB")
    assert result["latency_s"] is None
    assert result["bandwidth_bytes_per_s"] is None


def test_bench_comm_refuses_a_size_out_of_range():
    assert "from 8 bytes to" in refused("bench", "comm", "--max-size", "1TiB")
