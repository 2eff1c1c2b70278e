"""Throng's tokens against open_clip's, and `throng tokenize`."""

import functools
import gzip
import random
import sys
import unicodedata

import ftfy
import made_up_texts
import open_clip
import pytest
from harness import ROOT, refused, run, throng
from open_clip.tokenizer import HFTokenizer, SigLipTokenizer, SimpleTokenizer, TikTokenTokenizer
from tokenizing import InputError, definition, emoji_captions, tokenised


@pytest.fixture(scope="module")
def usual():
    return open_clip.get_tokenizer("ViT-B-32")


@pytest.fixture
def no_mojibake_repair(monkeypatch):
    """Takes out of open_clip the one step that Throng lacks. Random letters often look like mojibake to it."""
    monkeypatch.setattr(ftfy, "fix_text", functools.partial(ftfy.fix_text, fix_encoding=False))


def assert_same_tokens(tokenizer, texts, folder):
    ours = tokenised(tokenizer, texts, folder)
    rows, masks = tokenizer(texts, output_mask=True)
    for text, row, expected in zip(texts, ours["rows"], rows.tolist(), strict=True):
        assert row == expected, ascii(text)
    assert ours["tokens"] == masks.sum(dim=1).tolist()
    assert rows.max() < ours["vocabulary"]
    return ours


def test_the_emoji_captions(usual, tmp_path):
    captions = emoji_captions()
    assert len(captions) == 4568
    assert assert_same_tokens(usual, captions, tmp_path)["vocabulary"] == 49408


def test_many_scripts_equal_open_clip_as_it_is(usual, tmp_path):
    texts = made_up_texts.in_one_script(60) + made_up_texts.jumbled(1500)
    sound = [text for text in texts if ftfy.fix_text(text) == ftfy.fix_text(text, fix_encoding=False)]
    assert len(sound) > 0.95 * len(texts)
    assert_same_tokens(usual, sound, tmp_path)


@pytest.mark.parametrize("clean", ["lower", "whitespace", "whitespace_underscore", "canonicalize"])
def test_each_way_of_cleaning(clean, no_mojibake_repair, tmp_path):
    texts = made_up_texts.in_one_script(20, seed=clean) + made_up_texts.jumbled(1500, seed=clean)
    assert_same_tokens(SimpleTokenizer(clean=clean, context_length=120), texts + made_up_texts.FRAGMENTS, tmp_path)


def test_characters_from_all_of_unicode(usual, no_mojibake_repair, tmp_path):
    """Each stands where its class, its case and its place among accents show."""
    codes = [code for code in range(0, sys.maxunicode, 17) if code < 0x20000 or code % 100 == 0]
    # These gained a lower case, a composition or a place among the accents in Unicode 16, which ICU may know sooner.
    codes += [0x1C89, 0xA7CB, 0x10D50, 0x10D69, 0x897]
    characters = [chr(code) for code in codes if unicodedata.category(chr(code)) != "Cs"]
    texts = [f"AΣ{one} a{one}\u0323 !{one}1" for one in characters] + ["\U000105d2\u0307"]
    assert_same_tokens(usual, texts, tmp_path)


@pytest.mark.parametrize("context", [1, 2, 5, 248])
def test_long_texts_are_cut_and_say_so(context, tmp_path):
    tokenizer = SimpleTokenizer(context_length=context)
    texts = ["cat " * words for words in (0, 1, 2, 3, 4, 245, 246, 247, 2000)]
    texts += [" \n", "!", "a ! !", "cat" + " " * 5000, "a" * 3001, "ab" * 999, "猫" * 500, "a <end_of_text> b"]
    ours = assert_same_tokens(tokenizer, texts, tmp_path)
    assert ours["was_cut"] == [len(tokenizer.encode(text)) + 2 > context for text in texts]


@pytest.mark.parametrize("clean", ["lower", "whitespace"])
def test_additional_special_tokens(clean, no_mojibake_repair, tmp_path):
    specials = ["<mask>", "[SEP]", "a.b", "<mask>s", "two words", "<é>", "cat", "kiss"]
    tokenizer = SimpleTokenizer(additional_special_tokens=specials, clean=clean)
    chance = random.Random(0)
    parts = [*specials, *map(str.upper, specials), "axb", "two \t words", "\u212aiſs", " ", " ", "!", "s"]
    texts = ["".join(chance.choices(parts, k=5)) for _ in range(500)]
    ours = assert_same_tokens(tokenizer, texts, tmp_path)
    assert any(49408 in row for row in ours["rows"])


@pytest.mark.parametrize("seed", range(3))
def test_merges_of_ones_own(seed, tmp_path):
    """In any order, so that a merge can make a pair of a lower rank; and with repeats and a blank last line."""
    chance = random.Random(seed)
    symbols, merges = ["a", "b", "a</w>", "b</w>"], []
    for _ in range(60):
        left = chance.choice([symbol for symbol in symbols if len(symbol) < 4])
        merges.append(f"{left} {chance.choice(symbols)}\n")
        symbols.append("".join(merges[-1].split()))
    chance.shuffle(merges)
    (tmp_path / "merges.gz").write_bytes(gzip.compress("".join(["#version\n", *merges, "never seen\n"]).encode()))
    texts = ["".join(chance.choices("aab", k=chance.randint(1, 40))) for _ in range(500)]
    assert_same_tokens(SimpleTokenizer(bpe_path=str(tmp_path / "merges.gz")), texts, tmp_path)


def test_only_a_final_sigma_depends_on_the_version_of_icu(usual, tmp_path):
    texts = ["AΣ\u0295", "\u0295Σ", "AΣ\U0001171eb"]
    for text, row in zip(texts, tokenised(usual, texts, tmp_path)["rows"], strict=True):
        decoded = usual.decode(row, skip_special_tokens=True)
        assert decoded.replace(" ", "").replace("ς", "σ") == text.replace("Σ", "σ").lower()


def test_where_cleaning_differs(usual, tmp_path):
    """Mojibake, and each limit of docs/captions.md from both sides."""
    mojibake = "cafÃ©"
    texts = [mojibake, "&" + "amp;" * 34, "&" + "amp;" * 35, "x" + "\u0301" * 255 + "\u0323"]
    texts.append("x" + "\u0301" * 256 + "\u0323")
    tokenizer = SimpleTokenizer(context_length=600)
    ours = tokenised(tokenizer, texts, tmp_path)["rows"]
    theirs = tokenizer(texts).tolist()
    assert [one == other for one, other in zip(ours, theirs, strict=True)] == [False, True, False, True, False]
    assert usual.decode(theirs[0], skip_special_tokens=True) == "café "
    assert usual.decode(ours[0], skip_special_tokens=True) == "cafã © "


@pytest.mark.parametrize(
    "kind", [HFTokenizer, SigLipTokenizer, TikTokenTokenizer, type("Mine", (SimpleTokenizer,), {})]
)
def test_another_tokenizer_is_refused_by_name(kind):
    with pytest.raises(InputError, match=f"tokenizer is {kind.__name__}, which Throng lacks"):
        definition(object.__new__(kind))  # without its files, which would have to be downloaded


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reduction_mask": "simple"}, r"reduction_mask \(simple_mask_tokenize\)"),
        ({"reduction_mask": "shuffle"}, r"reduction_mask \(random_mask_tokenize\)"),
        ({"context_length": None}, "context_length of None"),
        ({"additional_special_tokens": [""]}, "empty special token"),
    ],
)
def test_an_option_that_throng_lacks_is_refused_by_name(options, message):
    with pytest.raises(InputError, match=message):
        definition(SimpleTokenizer(**options))


def test_changed_cleaning_and_splitting_are_refused(usual, monkeypatch):
    monkeypatch.setattr(usual, "pat", open_clip.tokenizer.re.compile(r"\w+"))
    with pytest.raises(InputError, match=r"splits text with the pattern \\w\+"):
        definition(usual)
    monkeypatch.setattr(usual, "clean_fn", str.casefold)
    with pytest.raises(InputError, match="cleans text with casefold"):
        definition(usual)


def test_the_command_prints_ids_and_counts_what_is_cut(clip_file, usual, tmp_path):
    texts = ["[a photo, of a cat]", "", "It’s 42 °C, piñata!", "dog " * 15]
    rows, masks = usual(texts, context_length=16, output_mask=True)
    expected = [row[mask].tolist() for row, mask in zip(rows, masks, strict=True)]
    (tmp_path / "texts.txt").write_text("\n".join(texts) + "\n \n", encoding="utf-16", newline="\r\n")
    result = throng("tokenize", "--model", clip_file, "--file", tmp_path / "texts.txt")
    assert result == {
        "ids": expected,
        "texts": 4,
        "cut": 1,
        "cut_texts": [3],
        "most_tokens": 16,
        "context": 16,
        "vocabulary": 49408,
    }
    lines = [" ".join(map(str, ids)) for ids in expected]
    assert run("tokenize", "--model", clip_file, *texts, ranks=2).stdout.splitlines() == [
        *lines[:3],
        lines[3] + " (cut)",
        "Texts: 4. Most tokens: 16. Cut to the context of 16: 1.",
    ]


def test_the_command_refuses(clip_file):
    assert "Give texts, or --file" in refused("tokenize", "--model", clip_file)
    assert "text 2 is not UTF-8" in refused("tokenize", "--model", clip_file, "tea", "caf\udce9")
    assert "has no text tower" in refused("tokenize", "--model", ROOT / "tests/golden/program.pt2", "a cat")
