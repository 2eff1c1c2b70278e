"""Plots and tables from run folders, for an allocation proposal or to follow a run."""

import argparse
import io
import json
import sys
from pathlib import Path

from . import comparison, notes, resource_figures, scaling_figures, tables, training_figures
from .campaign import Campaign, estimate
from .drawing import Plot
from .page import page
from .projection import Link, read_link
from .runs import InputError, Run, find_left_out, find_runs
from .series import Series, group_series, outside_series, project
from .settings import differing_settings
from .wording import listed

PNG_DPI = 220


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text} must be a whole number above 0")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    example = "Example: throng-report scaling --out proposal --deck inputs/webface42m.toml --runs 6 --ranks 32"
    parser = argparse.ArgumentParser(prog="throng-report", description=__doc__, epilog=example)
    parser.add_argument("folders", nargs="+", type=Path, help="run folders, or folders that hold some")
    parser.add_argument("--out", required=True, type=Path, help="the folder to write")
    parser.add_argument("--force", action="store_true", help="replace an earlier report's files")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    parser.add_argument("--comm", type=Path, help="`throng bench comm --json`; by default the largest comm-N.json")
    parser.add_argument("--project", nargs="+", type=positive, default=[], metavar="RANKS", help="where to project to")
    campaign = parser.add_argument_group("the campaign, whose hours and storage are worked out")
    campaign.add_argument(
        "--deck",
        nargs="+",
        metavar=("DECK", "KEY=VALUE"),
        help="what it trains: a deck or a run folder, with overrides; by default the deck that was measured",
    )
    campaign.add_argument("--runs", type=positive, help="training runs; by default 1")
    campaign.add_argument("--epochs", type=positive, help="of each; by default the deck's")
    campaign.add_argument("--images", type=positive, help="in an epoch; by default the deck's")
    campaign.add_argument("--ranks", type=positive, help="of each; by default the most that ran the deck's batch")
    return parser.parse_args()


def find_link(options: argparse.Namespace) -> Link | None:
    if options.comm:
        return read_link(options.comm)
    links = [read_link(path) for folder in options.folders for path in folder.glob("comm-*.json")]
    if options.project and not links:
        raise InputError("--project needs a network's figures. Give --comm, from `throng bench comm --json`.")
    return max(links, key=lambda link: link.ranks, default=None)


def draw(runs: list[Run], all_series: list[Series], curves: list[training_figures.Curve]) -> dict[str, Plot]:
    plots: dict[str, Plot | None] = {}
    if all_series:
        plots["speed-up"] = scaling_figures.speed_up(all_series)
        plots["efficiency"] = scaling_figures.efficiency(all_series)
    if curves:
        plots["loss"] = training_figures.over_steps(curves, "loss", "Loss")
        plots["learning-rate"] = training_figures.over_steps(curves, "lr", "Learning rate")
        plots["validation"] = training_figures.validation(curves)
        plots["roc"] = training_figures.roc(curves)
    others = outside_series(runs, all_series)
    for name, plot_of in ("phases", resource_figures.time_by_phase), ("memory", resource_figures.memory):
        if all_series or others:
            plots[name] = plot_of(all_series, others)
        if all_series and others:
            plots[f"{name}-other-runs"] = plot_of([], others)
    return {name: plot for name, plot in plots.items() if plot}


def report(options: argparse.Namespace) -> dict[str, object]:
    runs = find_runs(options.folders)
    link = find_link(options)
    all_series = group_series(runs)
    if link:
        for series in all_series:
            project(series, link, options.project)
    refusals = notes.refused_projections(all_series)
    if options.project and not all_series:
        refusals.append("Not projected, since a single point shows no speed-up. Measure two rank counts or more.")

    campaign = Campaign(options.deck, options.runs, options.epochs, options.images, options.ranks)
    try:
        totals, arithmetic = estimate(campaign, runs, all_series, link)
    except InputError as error:
        if campaign.was_asked_for:
            raise
        totals, arithmetic = {}, []
        refusals.append(f"No campaign is costed, since {error}")

    rows = tables.rows_of(runs, all_series)
    brief = tables.brief_tables(rows, runs, all_series)
    trained = [run for run in runs if run.series is None and run.metrics]
    settings = differing_settings(trained)
    compared, changes = comparison.comparison_rows(trained, settings), comparison.change_rows(trained)
    results = [comparison.comparison_table(compared, settings)] if compared else []
    results += [comparison.change_table(changes)] if changes else []
    plots = draw(runs, all_series, training_figures.curves_of(trained, settings))
    left_out = [f"Not measured ({listed(names)}): {why}" for why, names in find_left_out(options.folders).items()]
    sections = {
        "Campaign": arithmetic,
        "Left out": refusals + left_out,
        "Notes": comparison.comparison_notes(trained, compared, settings)
        + notes.on_method(runs, all_series, link)
        + notes.on_runs(runs, all_series),
    }
    speeds = [*brief, tables.detail_table(rows)] if rows else []
    texts = {"index.html": page(runs, results, sections, [*plots.values()], speeds)}
    columns = comparison.comparison_columns(settings) if compared else []
    if all_rows := comparison.joined(rows, trained, compared):
        texts["table.csv"] = tables.as_csv(all_rows, [*tables.CSV_COLUMNS, *columns])
        texts["table.md"] = "\n".join(map(tables.as_markdown, [*results, *brief]))
        texts["table.tex"] = "\n".join(map(tables.as_latex, [*results, *brief]))
    if arithmetic:
        texts["campaign.txt"] = "\n".join(arithmetic) + "\n"
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    for name, plot in plots.items():
        for kind in "pdf", "png":
            picture = io.BytesIO()
            plot.figure.savefig(picture, format=kind, dpi=PNG_DPI)
            files[f"{name}.{kind}"] = picture.getvalue()
    write(files, options)
    for refusal in refusals if all_series or options.project else []:
        print(f"warning: {refusal}", file=sys.stderr)
    if campaign.was_asked_for:
        print(*arithmetic, sep="\n", file=sys.stderr)
    index = str(options.out / "index.html")
    return {
        "page": index,
        "files": list(files),
        "rows": rows,
        "runs": compared,
        "changes": changes,
        "campaign": totals,
        "refused": refusals,
    }


def write(files: dict[str, bytes], options: argparse.Namespace) -> None:
    if not options.force and (taken := [name for name in files if (options.out / name).exists()]):
        raise InputError(f"{options.out / taken[0]} exists. Pass --force to replace it, or choose another --out.")
    replaces_report = (options.out / "index.html").exists()
    options.out.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (options.out / name).write_bytes(content)
    # An earlier report's costs must not stay beside a page that refuses them.
    if options.force and "campaign.txt" not in files and replaces_report:
        (options.out / "campaign.txt").unlink(missing_ok=True)


def main() -> int:
    options = parse_arguments()
    try:
        result = report(options)
    except InputError as error:
        problem = str(error)
    except KeyError as error:
        problem = f"a run's summary.json or resolved.toml lacks {error}. Name folders that `throng train` wrote."
    except (TypeError, AttributeError, IndexError, ZeroDivisionError) as error:
        problem = f"a run's files hold a value of the wrong kind ({error}). Name folders that `throng train` wrote."
    except OSError as error:
        problem = f"{error.filename}: {error.strerror}. Check the path, its permissions and the disk's space."
    else:
        print(json.dumps(result) if options.json else result["page"])
        return 0
    print(f"error: {problem}", file=sys.stderr)
    return 2
