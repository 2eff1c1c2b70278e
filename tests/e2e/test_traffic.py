"""The bytes that ranks send in a step, as Open MPI's monitoring counts them, against the plan and the projection."""

import sys

import pytest
from devices import cpu_only
from harness import ROOT, run, throng
from jobs import training

sys.path.append(str(ROOT / "report"))
from throng_report.projection import projected_sent_bytes  # noqa: E402
from throng_report.runs import read_run  # noqa: E402

SAMPLES_A_RANK, SHORT_STEPS, LONG_STEPS = 256, 2, 10


def keys_of(backbones, heads):
    return [f"train.batch={SAMPLES_A_RANK * backbones}", "train.micro_batch=128", f"layout.head_ranks={heads}"]


def bytes_sent(arguments, folder, ranks):
    """By each rank in a whole job, the messages inside collectives included."""
    folder.mkdir()
    monitoring = {"pml": "ob1,monitoring", "pml_monitoring_enable": "1", "pml_monitoring_enable_output": "3"}
    monitoring["pml_monitoring_filename"] = str(folder / "sent")
    run(*arguments, ranks=ranks, env={f"OMPI_MCA_{name}": value for name, value in monitoring.items()})
    totals = []
    for rank in range(ranks):
        rows = [line.split() for line in (folder / f"sent.{rank}.prof").read_text().splitlines()]
        totals.append(sum(int(row[3]) for row in rows if row and row[0] in ("E", "I") and row[1] != row[2]))
    return totals


class Point:
    """A step's traffic is the difference between two jobs' totals, so that start-up and checkpoint drop out."""

    def __init__(self, folder, backbones, heads=0):
        self.ranks, self.batch = backbones + heads, SAMPLES_A_RANK * backbones
        data = folder / "data"
        # An epoch is one window, and the two jobs differ by one, so they read equally far ahead.
        images = self.batch * (LONG_STEPS - SHORT_STEPS)
        throng("synth", "--classes", 1000, "--images", images, "--size", 16, "--out", data, ranks=2)
        self.keys = [*keys_of(backbones, heads), "data.window=1GiB"]
        totals = []
        for steps in SHORT_STEPS, LONG_STEPS:
            self.output = folder / f"run-{steps:02}"
            arguments = training(data, self.output, *self.keys, f"train.max_steps={steps}")
            totals.append(bytes_sent(arguments, folder / f"count-{steps:02}", self.ranks))
        self.sent = [(long - short) / (LONG_STEPS - SHORT_STEPS) for short, long in zip(*totals, strict=True)]
        self.planned = throng("plan", *training(data, self.output, *self.keys)[1:], "--ranks", self.ranks)["sent_bytes"]
        print(f"{backbones} + {heads} ranks: sent {self.sent}, planned {self.planned}")

    def projected_for(self, ranks):
        return projected_sent_bytes(read_run(self.output, "base"), "weak", ranks)


@pytest.mark.parametrize(("few", "many"), [((4, 0), (16, 0)), ((3, 1), (6, 2))], ids=["shared", "split"])
@cpu_only("Open MPI does not count what NCCL sends")
def test_traffic_is_flat_or_falling_and_as_planned(few, many, tmp_path_factory):
    small, large = (Point(tmp_path_factory.mktemp("traffic"), *groups) for groups in (few, many))
    assert max(large.sent) / large.batch <= max(small.sent) / small.batch
    for point in small, large:
        assert point.planned == pytest.approx(point.sent, rel=0.1)
        assert small.projected_for(point.ranks) == pytest.approx(max(point.sent), rel=0.1)
