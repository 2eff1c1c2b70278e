"""Writes open_clip's tokenizer as the data from which Throng tokenises. docs/captions.md describes the member.

Every table is read from the libraries that are installed, mostly by asking them about each character. So the member
holds what open_clip does under this Python, whatever the versions of Unicode that its parts know.
"""

import html
import html.entities
import json
import re
import string
import sys
import unicodedata
from array import array
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any

from .messages import InputError, library, refusing

VERSION = 1
CONTRACTIONS = ["'s", "'t", "'re", "'ve", "'m", "'ll", "'d"]
RUNS = {"letters": r"[\p{L}]+", "numbers": r"[\p{N}]", "symbols": r"[^\s\p{L}\p{N}]+"}

# For each value of `clean`: whether it lowers the case, and what becomes of punctuation.
CLEANINGS: dict[str, tuple[bool, dict[str, str]]] = {
    "lower": (True, {}),
    "whitespace": (False, {}),
    "whitespace_underscore": (False, {"_": " "}),
    "canonicalize": (True, dict.fromkeys(string.punctuation, "") | {"_": " "}),
}

Ranges = list[tuple[int, int]]


def definition(tokenizer: Any) -> bytes:
    """The member extra/throng_tokenizer.json, for what `open_clip.get_tokenizer` returned."""
    refuse_what_throng_lacks(tokenizer)
    with refusing("cannot read open_clip's tokenizer", "Import the model under open_clip 4.3 and ftfy 6."):
        specials = [tokenizer.decoder[token] for token in tokenizer.all_special_ids]
        lower_case, punctuation = CLEANINGS[cleaning_of(tokenizer)]
        member = {
            "version": VERSION,
            "kind": "SimpleTokenizer",
            "context": tokenizer.context_length,
            "vocabulary": max(tokenizer.encoder.values()) + 1,
            "start": tokenizer.sot_token_id,
            "end": tokenizer.eot_token_id,
            "lower_case": lower_case,
            "punctuation": punctuation,
            **repairs(),
            "classes": cleaning_classes() | splitting_classes(tokenizer.pat.flags),
            "literals": literals(tokenizer.pat, specials),
            "special_ids": special_ids(tokenizer, specials),
            **byte_pairs(tokenizer),
        }
    return json.dumps(member, separators=(",", ":")).encode()


def refuse_what_throng_lacks(tokenizer: Any) -> None:
    kind = type(tokenizer)
    if kind.__name__ != "SimpleTokenizer" or kind.__module__.partition(".")[0] != "open_clip":
        raise InputError(
            f"the model's tokenizer is {kind.__name__}, which Throng lacks. It has open_clip's SimpleTokenizer, "
            "which models such as ViT-B-32 and RN50 use."
        )
    if (reduction := getattr(tokenizer, "reduction_fn", None)) is not None:
        name = getattr(reduction, "func", reduction).__name__
        raise InputError(
            f"the model's tokenizer has a reduction_mask ({name}), which Throng lacks: it cuts a long text at its end. "
            "Take reduction_mask out of the model's tokenizer_kwargs."
        )
    if not isinstance(tokenizer.context_length, int) or tokenizer.context_length < 1:
        raise InputError(
            f"the model's tokenizer has a context_length of {tokenizer.context_length}. "
            "Give the model's text_cfg a positive one."
        )


def cleaning_of(tokenizer: Any) -> str:
    module = sys.modules[type(tokenizer).__module__]
    for name in CLEANINGS:
        with suppress(AssertionError):  # an older open_clip lacks some
            if module.get_clean_fn(name) is tokenizer.clean_fn:
                return name
    raise InputError(
        f"the model's tokenizer cleans text with {getattr(tokenizer.clean_fn, '__name__', tokenizer.clean_fn)}, "
        f"which Throng lacks. Set `clean` in its tokenizer_kwargs to one of {', '.join(CLEANINGS)}."
    )


@cache
def all_characters() -> str:
    """Each is at the index of its code point."""
    encoding = "utf-32-le" if sys.byteorder == "little" else "utf-32-be"
    return array("I", range(sys.maxunicode + 1)).tobytes().decode(encoding, "surrogatepass")


@cache
def named_characters() -> str:
    """Those that this Python's Unicode has assigned, without surrogates and private use."""
    return "".join(one for one in all_characters() if unicodedata.category(one) not in ("Cn", "Cs", "Co"))


def ranges_of(characters: Iterable[str]) -> Ranges:
    """Ascending characters as half-open ranges of code points."""
    ranges: Ranges = []
    for code in map(ord, characters):
        first = ranges.pop()[0] if ranges and ranges[-1][1] == code else code
        ranges.append((first, code + 1))
    return ranges


@cache
def repairs() -> dict[str, dict[str, str]]:
    """The tables of ftfy and html.unescape."""
    fixes = library("ftfy.fixes", "ftfy")
    characters = named_characters().replace("\0", "")
    fixed = "\0".join(characters)
    for fix in ("fix_c1_controls", "fix_latin_ligatures", "fix_character_width", "uncurl_quotes", "fix_line_breaks"):
        fixed = getattr(fixes, fix)(fixed)
    # HTML gives another meaning to the numbers of some control codes, and of Unicode's non-characters.
    plane_ends = [plane + low for plane in range(0, sys.maxunicode, 0x10000) for low in (0xFFFE, 0xFFFF)]
    numbered = {chr(code): html.unescape(f"&#{code};") for code in [*range(0xA0), *range(0xFDD0, 0xFDF0), *plane_ends]}
    return {
        "replacements": {old: new for old, new in zip(characters, fixed.split("\0"), strict=True) if old != new},
        "closed_entities": {name[1:]: new for name, new in library("ftfy.chardata", "ftfy").HTML_ENTITIES.items()},
        "entities": html.entities.html5,
        "numbered_entities": {old: new for old, new in numbered.items() if old != new},
    }


@cache
def cleaning_classes() -> dict[str, Ranges]:
    named = named_characters()
    kept = set(library("ftfy.fixes", "ftfy").remove_control_chars(named))
    return {
        "named": ranges_of(named),
        "controls": ranges_of(one for one in named if one not in kept),
        "digits": ranges_of(re.findall(r"\d", named)),
        "spaces": ranges_of(filter(str.isspace, named)),
    }


@cache
def splitting_classes(flags: int) -> dict[str, Ranges]:
    regex = library("regex", "regex")
    return {
        name: [found.span() for found in regex.finditer(run.rstrip("+") + "+", all_characters(), flags)]
        for name, run in RUNS.items()
    }


@cache
def spellings(character: str, flags: int) -> str:
    """All the characters that match this one when case is ignored."""
    regex = library("regex", "regex")
    return "".join(regex.findall(regex.escape(character), all_characters(), flags))


def literals(pattern: Any, specials: list[str]) -> list[list[str]]:
    """The pieces that are tried first, in order, with the spellings of each of their characters."""
    if "" in specials:
        raise InputError("the model's tokenizer has an empty special token. Take it out of additional_special_tokens.")
    escaped = map(library("regex", "regex").escape, specials)
    if pattern.pattern != "|".join([*escaped, *CONTRACTIONS, *RUNS.values()]):
        raise InputError(
            f"the model's tokenizer splits text with the pattern {pattern.pattern}, which Throng lacks. "
            "Import the model under open_clip 4.3."
        )
    return [[spellings(character, pattern.flags) for character in literal] for literal in specials + CONTRACTIONS]


def special_ids(tokenizer: Any, specials: list[str]) -> dict[str, int]:
    """The pieces that are one token without any merge.

    open_clip compares a special token with the symbols of a piece's bytes. So one with a space or a letter beyond ASCII
    is split off as a piece, but is then merged like any other.
    """
    ids = {}
    for special in specials:
        with suppress(KeyError, UnicodeDecodeError):
            ids[bytes(tokenizer.byte_decoder[symbol] for symbol in special).decode()] = tokenizer.encoder[special]
    return ids


def byte_pairs(tokenizer: Any) -> dict[str, list[int]]:
    ids = tokenizer.encoder
    symbols = [tokenizer.byte_encoder[byte] for byte in range(256)]
    # A file of merges may have blank lines, and pairs that can never arise.
    pairs = [pair for pair in tokenizer.bpe_ranks if len(pair) == 2 and pair[0] in ids and pair[1] in ids]
    pairs.sort(key=tokenizer.bpe_ranks.get)
    return {
        "byte_ids": [ids[symbol] for symbol in symbols],
        "last_byte_ids": [ids[symbol + "</w>"] for symbol in symbols],
        "merges": [ids[symbol] for left, right in pairs for symbol in (left, right, left + right)],
    }
