"""What `throng-report` will put into a proposal, and what it refuses to."""

import contextlib
import functools
import io
import json
import re
import shutil
import sys

import pytest
from harness import ROOT
from made_up_points import GIB, WEBFACE42M, write_point

sys.path.insert(0, str(ROOT / "report"))
from throng_report import campaign_deck, cli, scaling_figures  # noqa: E402
from throng_report.runs import find_runs  # noqa: E402
from throng_report.series import group_series, held_constant  # noqa: E402
from throng_report.wording import model_name, number  # noqa: E402

DEMO = ROOT / "inputs/demo.toml"
TOY = ("backbone.arch=iresnet", "backbone.widths=[8,16]", "backbone.depths=[1,1]", "data.size=32")
ASK_ONCE = functools.cache(campaign_deck.throng)  # the program takes longer to start than a report to write


@pytest.fixture
def report(tmp_path, monkeypatch):
    """Runs the command in this process, on tmp_path. Drawing takes seconds, so only tests of figures ask for it."""

    def call(*args, status=0, figures=False):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        out, err = io.StringIO(), io.StringIO()
        with monkeypatch.context() as patch, contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            patch.setattr(sys, "argv", ["", str(tmp_path), "--out", str(tmp_path / "out"), "--json", *map(str, args)])
            patch.setattr(campaign_deck, "throng", ASK_ONCE)
            if not figures:
                patch.setattr(cli, "draw", lambda *_: {})
            assert cli.main() == status, err.getvalue()
        assert (tmp_path / "out").exists() == (status == 0)
        return err.getvalue() if status else json.loads(out.getvalue())

    return call


def written(tmp_path, name="index.html"):
    return (tmp_path / "out" / name).read_text()


def projections(result):
    return [row for row in result["rows"] if row["basis"] == "projection"]


def test_the_campaign_is_costed_at_its_own_batch(report, tmp_path):
    write_point(tmp_path, "strong", 32, 0.4096)  # 10,000 images/s
    write_point(tmp_path, "weak", 32, 0.5)  # faster, at twice the batch
    write_point(tmp_path, "weak", 64, 0.5)
    hours = 20 * 42_474_557 / 10_000 / 3600
    assert report("--runs", 60)["campaign"] == pytest.approx(
        {"node_hours": 480 * hours, "gpu_hours": 1920 * hours, "storage_bytes": 42_474_557 * 5000 + 300 * 8 * GIB}
    )
    text = written(tmp_path, "campaign.txt")
    assert "IR-100 with AdaFace" in text and "60 runs x 23.6 hours x 8 nodes = 11,327" in text
    assert "needs a recipe" not in text

    report("--runs", 6, "--images", 42_474_557, "--ranks", 64)
    assert "this rate needs a recipe for a batch of 16,384" in written(tmp_path, "campaign.txt")


@pytest.mark.parametrize(
    ("overrides", "changes", "difference"),
    [
        (("backbone.arch=iresnet50",), {}, "the network is IR-50, not IR-100"),
        (("data.size=32",), {}, "data.size is 32, not 112"),
        (("train.precision=fp32",), {}, "train.precision is fp32, not bf16"),
        (("head.sample_rate=0.01",), {}, "head.sample_rate is 0.01, not 0.2"),
        ((), {"classes": 1000}, "the head has 1,000 classes, not 2,059,906"),
    ],
)
def test_runs_of_another_model_are_refused(report, tmp_path, overrides, changes, difference):
    write_point(tmp_path, "strong", 8, 1.0, overrides=overrides, **changes)
    assert difference in report("--deck", WEBFACE42M, status=2)
    assert report("--deck", WEBFACE42M, *overrides, f"data.classes={changes.get('classes', 2_059_906)}")["campaign"]


@pytest.mark.parametrize("made_from", ["overrides", "a deck of its own", "an edited copy"])
def test_a_toy_is_never_costed_as_webface42m(report, tmp_path, made_from):
    deck, overrides = (DEMO, ()) if made_from == "a deck of its own" else (WEBFACE42M, TOY)
    point = write_point(tmp_path, "strong", 2, 0.01, deck=deck, overrides=overrides)
    if made_from == "an edited copy":
        (point / "source.toml").unlink()
    refusal = report("--runs", 6, "--images", 42_474_557, "--ranks", 2, status=2)
    assert ", not IR-100" in refusal and "data.size is 32, not 112" in refusal and "--deck" in refusal

    # Asked for no campaign, the report is written, and costs only the demo's 8,000 images.
    result = report()
    if deck == DEMO:
        assert "4 epochs x 8,000 images" in written(tmp_path, "campaign.txt")
        assert "from a deck for 8,000 images" in report("--images", 5_000_000, status=2)
    else:
        assert result["campaign"] == {} and "campaign.txt" not in result["files"]
        assert "No campaign is costed, since no run is of the campaign" in written(tmp_path)


def test_runs_are_named_and_grouped_by_their_objective(tmp_path):
    write_point(tmp_path, "strong", 8, 1.0)
    (run,) = find_runs([tmp_path])
    campaign = campaign_deck.declared(dict(run.deck), "")
    groups = {held_constant("strong", run)}
    for objective, distil, name in [
        ("clip", {}, "CLIP's loss"),
        ("siglip", {}, "SigLIP's loss"),
        ("distil", {"teacher": "t.h5", "loss": "feature"}, "a teacher's feature loss"),
        ("distil", {"teacher": "t.h5", "loss": "adadistill"}, "AdaDistill"),
        ("classes", {"teacher": "t.h5"}, "AdaFace and a teacher's feature loss"),
    ]:
        run.deck.update(objective=objective, distil=distil)
        assert model_name(run.deck).startswith(f"IR-100 with {name}, ")
        assert campaign.differences(run)[0].startswith(f"the objective is {objective}")
        groups.add(held_constant("strong", run))
    assert len(groups) == 6


def test_of_two_models_the_named_one_is_costed(report, tmp_path):
    write_point(tmp_path, "strong", 8, 1.0)
    toy = write_point(tmp_path, "strong", 16, 0.001, overrides=TOY)
    assert "several models" in report("--runs", 2, status=2)
    result = report("--deck", WEBFACE42M)
    assert result["campaign"]["gpu_hours"] == pytest.approx(8 * 20 * 42_474_557 / 4096 / 3600)
    assert [row.get("speed-up") for row in result["rows"]] == [1, None], "they are no series"
    report("--deck", toy)
    assert "measured by strong-shared-16" in written(tmp_path, "campaign.txt")
    assert "Did you mean data.size?" in report("--deck", WEBFACE42M, "data.sise=3", status=2)


@pytest.mark.parametrize(
    ("seconds", "reason"),
    [
        ({8: 1.0}, "a single point, on 8 GPUs, shows no speed-up"),
        ({8: 1.0, 16: 2.006}, "16 GPUs ran 0.997 times as fast as 8"),
        ({8: 1.0, 16: 1.0, 32: 1.9}, "32 GPUs ran 1.05 times as fast as 16"),
    ],
)
def test_points_that_show_no_speed_up_are_not_projected(report, tmp_path, seconds, reason):
    for ranks, step_s in seconds.items():
        write_point(tmp_path, "weak", ranks, step_s)
    result = report("--project", 256)
    assert not projections(result)
    assert reason in result["refused"][0] and reason in written(tmp_path)
    assert reason in report("--ranks", 256, status=2)


def test_no_projection_beats_the_ideal_although_a_point_does(report, tmp_path):
    write_point(tmp_path, "weak", 8, 1.0)
    write_point(tmp_path, "weak", 16, 0.7)
    result = report("--project", 32, 64, "--ranks", 32)
    assert [row["efficiency"] for row in projections(result)] == pytest.approx([1, 1])
    assert "Rate: 8,192 images/s on 32 GPUs" in written(tmp_path, "campaign.txt")

    (series,) = group_series(find_runs([tmp_path]))
    series.projected = {row["ranks"]: row["images/s"] for row in projections(result)}
    lines = scaling_figures.speed_up([series]).figure.axes[0].lines
    (dashed,) = [line for line in lines if line.get_linestyle() == "--" and len(line.get_xdata())]
    assert list(dashed.get_ydata()) == pytest.approx([2, 4, 8])


def test_unsteady_timings_are_pointed_out(report, tmp_path):
    write_point(tmp_path, "weak", 8, 1.0)
    write_point(tmp_path, "weak", 16, 1.0, step_seconds={"p10": 0.8, "median": 1.0, "p90": 1.3})
    report()
    assert "as long as fast ones in weak-shared-16." in written(tmp_path)


def test_every_figure_names_its_model_and_holds_all_its_text(tmp_path):
    for series in "strong", "weak", "classes":
        for ranks in 8, 16:
            write_point(tmp_path, series, ranks, 1.0)
    runs = find_runs([tmp_path])
    plots = cli.draw(runs, group_series(runs), curves=[])
    assert list(plots) == ["speed-up", "efficiency", "phases", "memory"]
    for plot in plots.values():
        figure = plot.figure
        figure.draw_without_rendering()
        text = " ".join(" ".join(each.get_text().split()) for each in figure.texts)
        assert "IR-100 with AdaFace, 112 x 112 pixels, bf16, on a made-up GPU" in text
        assert "4,096 images a step, with 2,059,906 classes" in text
        boxes = [each.get_tightbbox() for each in [*figure.texts, *figure.legends, *figure.axes]]
        assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)


@pytest.mark.filterwarnings("error")
def test_odd_names_and_losses_are_drawn_without_complaint(report, tmp_path):
    run = write_point(tmp_path, "strong", 8, 1.0).rename(tmp_path / "얼굴 \U00013000 실험")
    (run / "series").unlink()
    losses = ["3.5", '"nan"', "NaN", "null", "1e999", "2.5"]
    lines = [f'{{"step": {step}, "loss": {loss}, "lr": 0.00001}}' for step, loss in enumerate(losses, 1)]
    lines += [
        '{"step": "x", "loss": 1}',
        '{"step": 7, "validation": {"lfw": {"accuracy": "nan", "roc": [[0.1, "nan"]]}}}',
    ]
    (run / "metrics.jsonl").write_text("\n".join(lines))
    assert "loss.png" in report(figures=True)["files"]
    assert "Left out: 4 steps at which it was not finite." in written(tmp_path)
    assert "<td>얼굴 \U00013000 실험</td>" in written(tmp_path)
    assert not re.search(r"<!-- [^>]*\de[-+−]\d", written(tmp_path)), "an axis has an exponent"


def test_numbers_are_written_as_people_write_them():
    values = [10_300.4, 999.96, 100.0, 1.6, 0.99712, 4.2e-5, 0]
    assert list(map(number, values)) == ["10,300", "1,000", "100", "1.6", "0.997", "0.000042", "0"]
