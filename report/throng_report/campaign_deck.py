"""Which model a campaign trains, and whether a measured run is of that model."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from .program import throng
from .runs import InputError, Json, Run, objective_of, read_summary
from .wording import model_name, network_name

SHIPPED_DECKS = Path(__file__).resolve().parents[2] / "inputs"
# A campaign of so many images that names no deck is taken for the reference job, lest a toy be costed as that.
REFERENCE_IMAGES = 10_000_000
# Cleaning a data set drops a few classes, which does not change what a step costs.
CLASS_TOLERANCE = 0.05
# The keys that decide what a step costs, beside the network's shape and the classes.
COSTLY_KEYS = ["data.size", "train.precision", "backbone.embedding", "head.margin", "head.sample_rate"]


@dataclass
class CampaignDeck:
    deck: Json
    classes: int  # 0 if unknown
    images: int  # in an epoch; 0 if unknown
    origin: str  # how it was chosen, in words

    def differences(self, run: Run) -> list[str]:
        """Each says what `run` had, and what the campaign has."""
        found = []
        if shape_of(run.deck) != shape_of(self.deck):
            found.append(f"the network is {network_name(run.deck)}, not {network_name(self.deck)}")
        if objective_of(run.deck) != objective_of(self.deck):
            found.append(f"the objective is {objective_of(run.deck)}, not {objective_of(self.deck)}")
        for key in COSTLY_KEYS:
            section, name = key.split(".")
            if run.deck[section][name] != self.deck[section][name]:
                found.append(f"{key} is {run.deck[section][name]}, not {self.deck[section][name]}")
        had, has = (deck["head"].get("sub_centres", 1) for deck in (run.deck, self.deck))  # older runs lack the key
        if had != has:
            found.append(f"head.sub_centres is {had}, not {has}")
        if self.classes and abs(run.summary["classes"] - self.classes) > CLASS_TOLERANCE * self.classes:
            found.append(f"the head has {run.summary['classes']:,} classes, not {self.classes:,}")
        return found


def shape_of(deck: Json) -> list[object]:
    """Equal for two names of one network, such as adaface_ir100 and adaface_ir101."""
    backbone = deck["backbone"]
    return [backbone["arch"].rstrip("0123456789"), backbone["widths"], backbone["depths"]]


def declared(deck: Json, origin: str) -> CampaignDeck:
    return CampaignDeck(deck, deck["data"]["classes"], deck["data"]["images"], origin)


def resolved(path: Path, overrides: list[str]) -> Json:
    """The program alone knows a deck's defaults."""
    return tomllib.loads(throng("keys", str(path), *overrides)["toml"])


def packed_counts(path: Path, overrides: list[str], train: str | list[str]) -> Json:
    """The `classes` of a deck's data, and the `images` of an epoch. Empty until all of it is packed."""
    if not all(Path(folder, "dataset.h5").exists() for folder in (train if isinstance(train, list) else [train])):
        return {}
    if isinstance(train, str):
        return throng("inspect", train)
    # The counts do not depend on the layout, and this one can be planned for any deck.
    plan = throng("plan", str(path), *overrides, "layout.head_ranks=0", "layout.head_nodes=0")
    return {"classes": plan["classes"], "images": sum(part["images"] for part in plan["sets"] if part["share"])}


def named_deck(arguments: list[str]) -> CampaignDeck:
    """`arguments` are a deck or a run folder, and overrides. Counts that the deck lacks come from its data."""
    path, overrides = Path(arguments[0]), arguments[1:]
    deck = resolved(path / "resolved.toml" if path.is_dir() else path, overrides)
    named = declared(deck, f"named by --deck {' '.join(arguments)}")
    counts = read_summary(path / "summary.json") if path.is_dir() else {}
    if not counts and not (named.classes and named.images):
        counts = packed_counts(path / "resolved.toml" if path.is_dir() else path, overrides, deck["data"]["train"])
    named.classes, named.images = named.classes or counts.get("classes", 0), named.images or counts.get("images", 0)
    if not named.classes:
        raise InputError(f"{path} does not say how many classes the campaign has. Add data.classes=N after it.")
    return named


def inferred_deck(run: Run, images: int | None) -> CampaignDeck:
    """The campaign that `run` stands for when none is named. `images` is --images."""
    if run.series is None:
        own = CampaignDeck(run.deck, run.summary["classes"], run.summary["images"], f"taken from the run {run.name}")
    else:
        own = declared(run.source_deck, "taken from the deck that the points were made from")
        if not run.on_generated_data:
            own.classes, own.images = own.classes or run.summary["classes"], own.images or run.summary["images"]
    images = images or own.images
    read = 0 if run.on_generated_data else run.summary["images"]
    if images >= REFERENCE_IMAGES and images > 2 * read:
        origin = f"taken from inputs/{{}}, since it has {REFERENCE_IMAGES:,} images or more and no --deck was given"
        paths = sorted(SHIPPED_DECKS.glob("webface42m*.toml")) or [SHIPPED_DECKS / "webface42m.toml"]
        shipped = [declared(resolved(path, []), origin.format(path.name)) for path in paths]
        nearest = min(shipped, key=lambda each: (len(each.differences(run)), batch_of(each) != batch_of(own)))
        # Points of a deck that is WebFace42M's in all that costs keep their own batch and epochs.
        is_reference = not nearest.differences(run) and not own.differences(run)
        return own if is_reference else nearest
    meant_for = max(run.source_deck["data"]["images"], read)
    if run.source_deck["data"]["images"] and images > 2 * meant_for:
        raise InputError(
            f"the runs are of {model_name(run.deck)}, from a deck for {meant_for:,} images, so a campaign of "
            f"{images:,} may train another network. Name the campaign's deck with --deck DECK [key=value...]."
        )
    return own


def batch_of(campaign: CampaignDeck) -> int:
    return int(campaign.deck["train"]["batch"])
