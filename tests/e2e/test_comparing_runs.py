"""`throng-report` on several training runs: real ones, and copies as an older release or a running job leaves them."""

import csv
import html
import json
import re
import shutil

import pytest
from harness import throng
from jobs import metrics, small_data, training
from test_report import report

ODD = "<i>$a_$ & =b"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """`plain` starts from nothing. `tuned` starts from it, averages its weights, and has its rate changed at step 4."""
    folder = tmp_path_factory.mktemp("comparing")
    data = small_data(folder / "data")
    keys = [f"validation.retrieval={data}", "validation.every_steps=2", "validation.best_by=MAP@R", "train.max_steps=8"]
    throng(*training(data, folder / "plain", *keys, "checkpoint.keep=5"))
    shutil.copy(folder / "plain/checkpoint-00000008.h5", folder / f"{ODD}.h5")
    tuned = training(data, folder / "tuned", *keys, f"backbone.init={folder / ODD}.h5", "train.ema=0.5")
    throng(*tuned, "train.max_steps=4")
    throng(*tuned, "optimizer.lr=0.002", "--accept-changes")
    return folder / "plain", folder / "tuned"


def best_line(run, metric, key="validation"):
    lines = [line for line in metrics(run) if key in line]
    best = max(lines, key=lambda line: line[key]["data"][metric])
    return pytest.approx(best[key]["data"][metric]), best["step"]


def drawn_texts(page):
    """matplotlib draws letters as outlines, each text after a comment that holds it."""
    return [html.unescape(text) for text in re.findall(r"<!-- (.*?) -->", page)]


def test_the_table_has_results_and_only_the_settings_that_differ(runs, tmp_path):
    result = report(*runs, "--out", tmp_path)
    for run, row in zip(runs, result["runs"], strict=True):
        assert (row["last step"], row["last loss"], row["metric"]) == (8, metrics(run)[-1]["loss"], "MAP@R")
        assert (row["best score"], row["best step"]) == best_line(run, "MAP@R")
        assert {key for key in row if "." in key or key == "output"} == {"backbone.init", "train.ema", "optimizer.lr"}
    plain, tuned = result["runs"]
    assert "start score" not in plain
    assert tuned["start score"] == pytest.approx(metrics(runs[0])[-1]["validation"]["data"]["MAP@R"])
    averaged = tuned["best averaged score"], tuned["best averaged step"]
    assert averaged == best_line(runs[1], "MAP@R", "validation_averaged")
    assert result["changes"] == [{"run": "tuned", "step": 4, "key": "optimizer.lr", "was": "0.01", "now": "0.002"}]
    with open(tmp_path / "table.csv") as table:
        assert [(row["optimizer.lr"], float(row["best score"])) for row in csv.DictReader(table)] == [
            ("0.01", plain["best score"]),
            ("0.002", tuned["best score"]),
        ]
    assert f"| {tuned['best score']:.4f} | {tuned['best step']} | MAP@R |" in (tmp_path / "table.md").read_text()

    page = (tmp_path / "index.html").read_text()
    assert "<i>" not in page
    assert f"backbone.init=…/{html.escape(ODD)}.h5" in re.sub(r"<!--.*?-->", "", page)
    assert {
        'plain: backbone.init="", train.ema=0, optimizer.lr=0.01',
        f"tuned: backbone.init=…/{ODD}.h5, train.ema=0.5, optimizer.lr=0.002",
        "MAP@R",
        "averaged weights",
        "score at step 0",
        "accepted change",
    } <= {*drawn_texts(page)}


def test_runs_of_an_older_release_and_runs_under_way_are_compared_too(runs, tmp_path):
    def edit(path, change):
        path.write_text(change(path.read_text()))

    old, running = (shutil.copytree(run, tmp_path / f"{'x' * 30}{run.name}{'x' * 30}") for run in runs)
    edit(old / "resolved.toml", lambda text: re.sub(r"(?m)^(ema|best_by|weights|shared_names) = .*\n", "", text))
    edit(old / "summary.json", lambda text: json.dumps({k: v for k, v in json.loads(text).items() if "best" not in k}))
    edit(old / "metrics.jsonl", lambda text: text.replace('"best"', '"other"'))
    later = {"step": 10, "loss": None, "score": 0.99, "validation": {"data": {"R@1": 0.5, "MAP@R": 0.99}}}
    later["best"] = {"step": 10, "score": 0.99, "by": "MAP@R"}
    edit(running / "metrics.jsonl", lambda text: f'{text}{json.dumps(later)}\n{{"step": 11, "lo')
    twin = shutil.copytree(old, tmp_path / f"{'x' * 30}twin{'x' * 30}")
    for index, run in enumerate((old, twin)):
        locks = json.dumps([f"layer{number}" for number in range(30)] + [f"last{index}"])
        edit(run / "resolved.toml", lambda text, locks=locks: text.replace("lock = []", f"lock = {locks}"))
    again = shutil.copytree(old, tmp_path / f"{'x' * 30}again{'x' * 30}")

    first, second, *_ = report(old, running, twin, again, "--out", tmp_path / "out")["runs"]
    assert (first["best score"], first["best step"], first["metric"]) == (*best_line(runs[0], "R@1"), "R@1")
    assert (second["best score"], second["best step"], second["last loss"]) == (0.99, 10, "not finite")
    assert second["start score"] == metrics(runs[1])[0]["score"]
    assert (first["train.ema"], second["train.ema"]) == ("unset", 0.5)
    assert not {"data.weights", "data.shared_names"} & {*first}
    page = (tmp_path / "out/index.html").read_text()
    assert "do not compare" in page
    assert "backbone.lock=[27 more, layer27, layer28, layer29, last1]" in page
    labels = {text for text in drawn_texts(page) if "backbone.lock=" in text}
    assert len(labels) == 4
    assert max(map(len, labels)) < 110
