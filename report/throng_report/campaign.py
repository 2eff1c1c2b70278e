"""The hours and storage of a campaign, with the arithmetic."""

import math
from dataclasses import dataclass

from .campaign_deck import CampaignDeck, batch_of, inferred_deck, named_deck
from .projection import Link
from .runs import InputError, Run
from .series import Series
from .wording import counted, listed, machine_name, model_name, number, rank_noun

GIB = 2**30


@dataclass
class Campaign:
    """The command line's options; None where one was not given."""

    deck: list[str] | None  # a path and overrides
    runs: int | None
    epochs: int | None
    images: int | None
    ranks: int | None

    @property
    def was_asked_for(self) -> bool:
        return any(vars(self).values())


@dataclass
class Rate:
    images_per_s: float
    ranks: int
    batch: int
    base: Run  # that measured it, or that it is projected from


def runs_of_campaign(campaign: Campaign, runs: list[Run]) -> tuple[CampaignDeck, list[Run]]:
    """The campaign's deck, and the runs that may speak for it."""
    usable = [run for run in runs if run.is_timed and run.is_evidence and run.series != "classes"]
    if not usable:
        raise InputError(
            "no run can be costed from. It must have ended a job on a real device, with no more ranks or threads than "
            "cores, and outside the series of growing classes."
        )
    if campaign.deck:
        target = named_deck(campaign.deck)
    else:
        target = inferred_deck(usable[0], campaign.images)
        own = CampaignDeck(usable[0].deck, usable[0].summary["classes"], 0, "")
        if other := next((run for run in usable if own.differences(run)), None):
            raise InputError(
                f"the runs are of several models: in {other.name}, unlike {usable[0].name}, "
                f"{listed(own.differences(other))}. Name the campaign's deck or run folder with --deck."
            )
    if matching := [run for run in usable if not target.differences(run)]:
        return target, matching
    nearest = min(usable, key=lambda run: len(target.differences(run)))
    raise InputError(
        f"no run is of the campaign's network. The campaign is {model_name(target.deck)} ({target.origin}). In "
        f"{nearest.name} {listed(target.differences(nearest))}. Measure the campaign's own deck with "
        "jobscripts/scaling.sh, or name the deck that you mean with --deck DECK [key=value...]."
    )


def rate_on(ranks: int, batch: int, runs: list[Run], all_series: list[Series], link: Link | None) -> Rate:
    """Measured if it can be, else projected from the nearest point. The campaign's own `batch` is preferred."""

    def preference(run: Run) -> tuple[float, bool, bool, float]:
        # Where a weak point happens to be the same job as the strong one, noise must not choose between them.
        other_batch = run.summary["batch"] != batch
        return (
            abs(math.log(run.ranks / ranks)),
            other_batch,
            not other_batch and run.series == "weak",
            -run.images_per_s,
        )

    runs = sorted(runs, key=preference)
    if runs[0].ranks == ranks:
        return Rate(runs[0].images_per_s, ranks, runs[0].summary["batch"], runs[0])
    reasons: list[str] = []
    for base in runs:
        # A point that failed to speed up must not be passed over for a smaller one that did.
        if reasons and base.ranks != runs[0].ranks:
            break
        has_backbone = base.summary["backbone_ranks"] * ranks >= base.ranks
        for series in (series for series in all_series if base in series.points and series.kind != "classes"):
            if refusal := series.why_not_project_from(base):
                reasons.append(refusal)
            elif link and has_backbone and (rate := series.rate_on(ranks, base, link)):
                growth = 1 if series.kind == "strong" else ranks / base.ranks
                return Rate(rate, ranks, round(base.summary["batch"] * growth), base)
    wanted = counted(ranks, rank_noun(runs))
    if reasons:
        raise InputError(f"no run had {wanted}, and none can be projected from: {reasons[0]}. Measure on {wanted}.")
    raise InputError(
        f"no run had {wanted}. A projection needs a series whose batch can fill them, and --comm, from "
        "`throng bench comm --json`. jobscripts/scaling.sh measures both."
    )


def estimate(
    campaign: Campaign, runs: list[Run], all_series: list[Series], link: Link | None
) -> tuple[dict[str, float], list[str]]:
    """The figures, and the lines that derive them. Raises InputError where the runs cannot support them."""
    target, matching = runs_of_campaign(campaign, runs)
    # By default, the most ranks that ran the campaign's own batch.
    as_planned = [run for run in matching if run.summary["batch"] == batch_of(target)]
    ranks = campaign.ranks or max(
        run.ranks for run in (as_planned if as_planned and as_planned[0].series else matching)
    )
    rate = rate_on(ranks, batch_of(target), matching, all_series, link)
    base, summary = rate.base, rate.base.summary

    images = campaign.images or target.images
    if not images:
        raise InputError("the campaign's deck does not say how many images an epoch has. Give --images.")
    count, epochs = campaign.runs or 1, campaign.epochs or target.deck["train"]["epochs"]
    nodes = math.ceil(ranks * summary["nodes"] / base.ranks)
    hours = epochs * images / rate.images_per_s / 3600
    unit, units = ("GPU", ranks) if base.on_gpus else ("core", ranks * summary["machine"]["threads"])
    kept = target.deck["checkpoint"]["keep"] + 2  # the best, and the one being written
    image_bytes = summary["data_bytes"] / summary["images"]
    storage_bytes = images * image_bytes + count * kept * summary["checkpoint_bytes"]
    figures = {
        "node_hours": count * hours * nodes,
        f"{unit.lower()}_hours": count * hours * units,
        "storage_bytes": storage_bytes,
    }

    speed, all_runs = f"{number(rate.images_per_s, 4)} images/s", counted(count, "run")
    one_run = f"{number(hours, 4)} hours"
    lines = [
        f"Model: {model_name(target.deck)}, {summary['classes']:,} classes ({target.origin})",
        f"Machine: {machine_name(base)}",
        f"Rate: {speed} on {counted(ranks, rank_noun([base]))} in {counted(nodes, 'node')} at a batch of "
        f"{rate.batch:,}, {'measured by' if base.ranks == ranks else 'PROJECTED from'} {base.name}, on training alone",
        f"One run: {counted(epochs, 'epoch')} x {images:,} images / {speed} / 3,600 = {one_run}",
        f"Node-hours: {all_runs} x {one_run} x {counted(nodes, 'node')} = {number(count * hours * nodes)}",
        f"{'GPU' if base.on_gpus else 'Core'}-hours: {all_runs} x {one_run} x {counted(units, unit)} = "
        f"{number(count * hours * units)}{'' if base.on_gpus else ' (no GPU was measured, so there are no GPU-hours)'}",
        f"Storage: {images:,} images x {image_bytes:,.0f} bytes + {all_runs} x {kept} checkpoints x "
        f"{number(summary['checkpoint_bytes'] / GIB, 4)} GiB = {number(storage_bytes / GIB)} GiB",
    ]
    return figures, lines + cautions(target, rate)


def cautions(target: CampaignDeck, rate: Rate) -> list[str]:
    """Where the campaign will not be quite what was measured."""
    found = []
    if rate.batch != batch_of(target):
        found.append(
            f"the deck's batch is {batch_of(target):,}, so this rate needs a recipe for a batch of {rate.batch:,}"
        )
    if rate.base.on_generated_data:
        found.append("the bytes of an image are those of generated images. Set DATA to measure the real ones")
    if target.deck["checkpoint"]["keep"] == 0:
        found.append("checkpoint.keep = 0 keeps every checkpoint, and the storage counts only two")
    if not rate.base.summary["warmed_up"]:
        found.append(f"{rate.base.name} was timed during warm-up, so the hours are too many")
    return [f"Caution: {caution}" for caution in found]
