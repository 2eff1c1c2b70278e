"""The settings in which runs differ, as table cells and as the labels of their curves."""

import json
import os
from dataclasses import dataclass

from .program import default_deck
from .runs import Json, Run
from .wording import shortened

# These keys and sections say where a run writes and how often, which tells nothing about it.
NOISE = {"output", "checkpoint", "log", "watchdog", "data.classes", "data.images", "validation.every_steps"}
UNSET = "unset"  # a key that the release which made the run did not have
MOST_ITEMS = 4  # of a list
MOST_LABEL_KEYS = 3
LABEL_LETTERS = 100


@dataclass
class Setting:
    key: str
    values: list[object]  # each run's; None if its deck lacks the key
    texts: list[str]  # the same, less what is long and common to all


def flat(deck: Json) -> dict[str, object]:
    """By dotted key."""
    keys: dict[str, object] = {}
    for name, value in deck.items():
        keys |= {f"{name}.{key}": item for key, item in value.items()} if isinstance(value, dict) else {name: value}
    return keys


def spelled(value: object) -> str:
    """As an override on the command line."""
    if isinstance(value, list):
        return f"[{', '.join(map(spelled, value))}]"
    if value is None:
        return UNSET
    return value if isinstance(value, str) and value else json.dumps(value, default=str)


def as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def texts_of(values: list[object]) -> list[str]:
    """Paths lose the folders that they all lie in, and long lists keep the items from where they begin to differ."""
    paths = [item for value in values for item in as_list(value) if isinstance(item, str) and "/" in item.rstrip("/")]
    shared = os.path.commonprefix([path.rstrip("/") for path in paths])
    folder = shared[: shared.rfind("/") + 1]
    long_lists = [[*map(spelled, value)] for value in values if isinstance(value, list) and len(value) > MOST_ITEMS]
    alike = len(os.path.commonprefix(long_lists)) if len({*map(tuple, long_lists)}) > 1 else 0

    def item_text(item: object) -> str:
        return (
            f"…/{item[len(folder) :]}" if isinstance(item, str) and len(folder) > 8 and item in paths else spelled(item)
        )

    def text(value: object) -> str:
        if not isinstance(value, list):
            return item_text(value)
        first = max(0, min(alike, len(value) - MOST_ITEMS))
        items = [*map(item_text, value[first : first + MOST_ITEMS])]
        before, after = first, len(value) - first - len(items)
        return f"[{', '.join([f'{before} more'] * bool(before) + items + [f'{after} more'] * bool(after))}]"

    return [*map(text, values)]


def with_defaults(key: str, values: list[object]) -> list[object]:
    """A run from before a key existed counts as having its default, if that is known."""
    return [flat(default_deck()).get(key) if value is None else value for value in values]


def differs(key: str, values: list[object]) -> bool:
    known = [value for value in with_defaults(key, values) if value is not None]
    return any(value != known[0] for value in known)


def differing_settings(runs: list[Run]) -> list[Setting]:
    decks = [flat(run.deck) for run in runs]
    settings = []
    for key in dict.fromkeys(key for deck in decks for key in deck):
        values = [deck.get(key) for deck in decks]
        if not NOISE & {key, key.split(".")[0]} and differs(key, values):
            settings.append(Setting(key, values, texts_of(values)))
    return settings


def most_telling(settings: list[Setting]) -> list[Setting]:
    """Of many settings, the few that tell the most runs apart. One key often brings others, as a network its widths."""
    if len(settings) <= MOST_LABEL_KEYS:
        return settings

    def kinds_of_run(among: list[Setting]) -> int:
        columns = (map(spelled, with_defaults(setting.key, setting.values)) for setting in among)
        return len(set(zip(*columns, strict=True)))

    chosen: list[Setting] = []
    while len(chosen) < MOST_LABEL_KEYS and kinds_of_run(chosen) < kinds_of_run(settings):
        chosen.append(max(settings, key=lambda setting: kinds_of_run([*chosen, setting])))
    return chosen


def curve_labels(runs: list[Run], settings: list[Setting]) -> list[str]:
    """ "small: optimizer.lr=0.1". No two are alike."""
    chosen = most_telling(settings)
    more = [f"{len(settings) - len(chosen)} more"] if len(chosen) < len(settings) else []
    labels = []
    for index, run in enumerate(runs):
        words = [f"{setting.key}={shortened(setting.texts[index], 28)}" for setting in chosen] + more
        label = f"{shortened(run.name, 24)}: {', '.join(words)}" if words else shortened(run.name, 48)
        labels.append(shortened(label, LABEL_LETTERS))
    return [f"{label} (run {index + 1})" if labels.count(label) > 1 else label for index, label in enumerate(labels)]
