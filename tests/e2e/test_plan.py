"""`throng plan` over several rank counts and with hours, and what a job says before its first step."""

import json
import re

import pytest
from devices import SIMULATED_NOTICE, cpu_only
from harness import ROOT, refused, run, throng
from jobs import DECK, small_data, training

FLAGSHIP, LARGE = ROOT / "inputs/webface42m.toml", ROOT / "inputs/webface42m_large.toml"
ON_GPUS = ["--device", "gpu", "--ranks-per-node", 4]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return small_data(tmp_path_factory.mktemp("plan") / "data")


def test_the_large_deck_serves_64_to_1024_gpus():
    plans = throng("plan", LARGE, "--ranks", "64,96,256,1024", *ON_GPUS)["plans"]
    assert [(plan["ranks"], plan["fits"]) for plan in plans] == [(64, True), (96, True), (256, True), (1024, True)]
    hours, gpu_hours = ([plan[key] for plan in plans] for key in ("hours", "gpu_hours"))
    assert hours == sorted(hours, reverse=True)
    assert gpu_hours[0] < gpu_hours[2] < gpu_hours[3]
    assert "1 micro-batch of 32 a rank" in run("plan", LARGE, "--ranks", 1024, *ON_GPUS).stdout


def test_hours_follow_from_the_flops_and_the_stated_rates():
    plan = throng("plan", FLAGSHIP, "--ranks", 16, *ON_GPUS, "--tflops", 100, "--bandwidth", 10)
    # IR-100 is published as 12.1 G multiply-adds an image; the backward pass costs twice the forward one.
    flops = 256 * 3 * 2 * 12.1e9 + 4096 * 3 * 2 * 512 * 0.2 * 2059906 / 16
    step_s = flops / 100e12 + max(plan["sent_bytes"]) / 10e9
    assert plan["hours"] == pytest.approx(207380 * step_s / 3600, rel=0.01)
    assert (plan["gpu_hours"], plan["node_hours"]) == pytest.approx((16 * plan["hours"], 4 * plan["hours"]))
    assert plan["estimate"]["basis"] == "stated rate"
    assert "stated rate of 25 TFLOP/s" in run("plan", FLAGSHIP, "--ranks", 16, *ON_GPUS).stdout


def test_a_count_that_cannot_run_is_a_row_with_its_reason():
    fitting, too_many = throng("plan", "--ranks", "8,64", FLAGSHIP, *ON_GPUS)["plans"]
    assert fitting == throng("plan", FLAGSHIP, "--ranks", 8, *ON_GPUS)
    assert (too_many["fits"], too_many["hours"]) == (False, None)
    assert "webface42m_large.toml" in too_many["advice"]
    assert re.search(r"^ +64 +16 +- +- +no ", run("plan", FLAGSHIP, "--ranks", "8,64", *ON_GPUS).stdout, re.M)
    none = throng("plan", FLAGSHIP, "--ranks", "64,128", *ON_GPUS, status=2)["plans"]
    assert ["some would have none" in plan["advice"] for plan in none] == [True, True]


def test_numbers_are_read_as_people_mean_them_or_refused():
    for typed, cause in ("8,0", "0 must be a number"), ("1,024", "write 1024"), ("8 16", "needs commas"):
        assert cause in refused("plan", FLAGSHIP, "--ranks", typed)
    assert throng("plan", FLAGSHIP, "--ranks", 20, "--ranks-per-node", "010", "--device", "gpu")["nodes"] == 2


@cpu_only("it plans from a run on CPUs")
def test_a_measured_run_gives_its_own_time_and_serves_only_its_own_network(data, tmp_path):
    summary = throng(*training(data, tmp_path, "train.max_steps=8"), env={"OMP_NUM_THREADS": "1"})
    planning = ["plan", DECK, f"data.train={data}", "--measured", tmp_path]
    plan = throng(*planning)
    assert plan["hours"] == pytest.approx(summary["total_steps"] * summary["step_seconds"]["median"] / 3600)
    assert (plan["estimate"]["basis"], plan["gpu_hours"]) == ("measured run", None)
    assert f"from the measured run {tmp_path}" in run(*planning).stdout
    assert "data.size was 16 and is now 32" in refused(*planning, "data.size=32")
    assert "it ran on CPUs" in refused(*planning, "--device", "gpu")
    (tmp_path / "summary.json").write_text(json.dumps(summary | {"oversubscribed": True}))
    assert "more ranks or threads than cores" in refused(*planning)
    assert "holds no summary.json" in refused("plan", DECK, f"data.train={data}", "--measured", data)


def test_other_counts_than_the_decks_are_reported_before_the_first_step(data, tmp_path):
    arguments = training(data, tmp_path / "a", "train.max_steps=1", "data.classes=50", "data.images=999")
    for said in run(*arguments, ranks=2).stderr, run("plan", *arguments[1:]).stderr:
        assert said.count("41 classes, where data.classes is 50") == 1
        assert "220 images, where data.images is 999" in said.removeprefix(SIMULATED_NOTICE).splitlines()[0]
    matching = training(data, tmp_path / "b", "train.max_steps=1", "data.classes=41", "data.images=220")
    said = run(*matching, ranks=2).stderr
    assert "warning" not in said
    assert float(re.search(r"Transport: .*MPI.* 2 ranks on 1 host\..* ([\d.e-]+) GB/s", said)[1]) > 0


def test_a_decimal_comma_is_refused_and_not_dropped(data):
    plan = ["plan", DECK, f"data.train={data}"]
    for option, typed in ("--tflops", "0,5"), ("--bandwidth", "12,500"):
        assert f"{typed} has a comma" in refused(*plan, option, typed)
    for typed in "1,6", "0,016":
        assert "must be one whole number" in refused("bench", "retrieve", "--queries", typed)
    assert throng("bench", "retrieve", "--queries", 8, "--dim", 2, "--steps", "1,000")["steps"] == 1000


def test_the_heads_phases_add_up_to_its_step():
    bench = throng("bench", "head", "--classes", 20000, "--batch", 64, "--dim", 32, "--steps", 1)
    assert set(bench["seconds"]) == {"sampling", "softmax", "communication", "update"}
    assert 0 < sum(bench["seconds"].values()) <= bench["seconds_per_step"]
