"""An error on any rank, or on any thread, ends the whole job with its cause."""

import re
import subprocess

import pytest
from harness import built


def fail(way, ranks, folder):
    done = subprocess.run(
        ["mpirun", "-n", str(ranks), built("failing_program"), way, folder / "out"],
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        timeout=600,
    )
    assert "unwound" not in done.stderr
    assert not list(folder.iterdir())
    return done.returncode, [line for line in done.stderr.splitlines() if line.startswith("error: ")]


@pytest.mark.parametrize(
    ("way", "ranks", "status", "line"),
    [
        ("all", 3, 2, r"the deck is wrong"),
        ("agreed", 3, 2, r"rank 2 \(.+\): the data set is missing"),
        ("one", 3, 1, r"rank 2 \(.+\), step 12, head: the disk is on fire"),
        ("thread", 2, 2, r"rank 1 \(.+\), step 12, reading: image 5 is damaged"),
        ("crash", 2, 128 + 6, r"rank 1 \(.+\), step 12, head: crashed with signal 6.*"),
        ("memory", 1, 1, r"rank 0 \(.+\), step 12, head: .*memory.*"),
        ("unknown", 1, 1, r"rank 0 \(.+\), step 12, head: stopped for an unknown reason.*"),
    ],
)
def test_the_cause_is_printed_once_and_no_rank_is_left(way, ranks, status, line, tmp_path):
    returned, errors = fail(way, ranks, tmp_path)
    assert returned == status
    assert len(errors) == 1
    assert re.fullmatch("error: " + line, errors[0])
