"""The arithmetic and the verdicts that `./run bench` prints."""

import runpy

import pytest
from harness import ROOT

results = runpy.run_path(str(ROOT / "tests/peers/results.py"))
Limit, Result, Target = (results[name] for name in ("Limit", "Result", "Target"))


def test_a_row_names_the_best_peer_and_the_limit():
    result = Result("work", 2, {"slow": 9, "fast": 3}, Limit("bare", 0.05), Target(ratio=2))
    assert result.cells() == ["work", "2 s", "fast, 3 s", "1.50 x", "bare, 50 ms", "2%", "2 x: MISSED"]


@pytest.mark.parametrize(
    ("target", "peers", "verdict"),
    [
        (Target(ratio=1.5, share=0.5), {"peer": 3}, "1.5 x and 50%: met"),
        (Target(ratio=1.5, share=0.6), {"peer": 3}, "1.5 x and 60%: MISSED"),
        (Target(ratio=1.6, share=0.5, needs_both=False), {"peer": 3}, "1.6 x or 50%: met"),
        (Target(ratio=1.6, share=0.6, needs_both=False), {"peer": 3}, "1.6 x or 60%: MISSED"),
        (Target(ratio=1), {}, "1 x: MISSED"),
    ],
)
def test_a_target_is_met_only_by_what_was_measured(target, peers, verdict):
    assert Result("work", 2, peers, Limit("bare", 1), target).cells()[-1] == verdict
