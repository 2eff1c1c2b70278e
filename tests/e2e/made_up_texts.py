"""Seeded texts that try each step of a tokenizer."""

import html.entities
import random


def between(first, last):
    return [chr(code) for code in range(first, last + 1)]


ALPHABETS = {
    "english": list("eeettaaooiinnsshrdlcumwfgypbvkETAOINS"),
    "latin": list("aeinorstAEIS") * 20 + between(0xC0, 0x24F) + between(0x1E00, 0x1EFF),
    "greek": between(0x386, 0x3CE) + list("ΣΣΣΣΣΣ.'") + between(0x1F80, 0x1F8F),
    "cyrillic": between(0x400, 0x45F),
    "armenian and georgian": between(0x531, 0x587) + between(0x10A0, 0x10FF) + between(0x1C90, 0x1CBF),
    "hebrew": between(0x5B0, 0x5EA) + between(0xFB1D, 0xFB4F),
    "arabic": between(0x621, 0x669) + between(0xFE70, 0xFE8F),
    "devanagari": between(0x900, 0x97F),
    "bengali and tamil": between(0x980, 0x9FE) + between(0xB82, 0xBFA),
    "thai": between(0xE01, 0xE5B),
    "tibetan": between(0xF40, 0xF84),
    "chinese": between(0x4E00, 0x4FFF) + between(0xF900, 0xF91F) + between(0x20000, 0x2001F) + list("。、〇"),
    "japanese": between(0x3041, 0x30FF) + between(0xFF66, 0xFF9F),
    "hangul": between(0xAC00, 0xACFF) + between(0x1100, 0x11FF),
    "wide": between(0xFF01, 0xFF5E) + between(0xFFE0, 0xFFEE),
    "emoji": between(0x1F466, 0x1F469) * 9 + between(0x1F1E6, 0x1F64F) + list("\u200d\ufe0f\u20e3\U0001f3fd") * 90,
    "marks": list("aeoAEOαΑΣ") * 8 + between(0x300, 0x36F),
    "numbers": list("0123456789.,²½Ⅻⅷ①٣५"),
    "punctuation": between(0x21, 0x40) + between(0x5B, 0x60) + between(0x7B, 0x7E) + between(0x2010, 0x2027),
    "controls": list("ab") * 20 + between(0, 0x20) + between(0x7F, 0xA0) + list("\u200b\u206a\ufeff\ufffc\ufffd"),
}
SPACES = [" "] * 12 + ["", "", "  ", "\t", "\n", "\r\n", "\r", "\xa0", "\u2003", "\u2028", "\u3000", "\x1c", "_", "-"]
FRAGMENTS = [
    *["'s", "'T", "’re", "'VE", "ʼm", "'ll", "'d", "'ſ", "''s", "İ", "ı", "ẞ", "K", "ǅ", "ŉ", "ﬃ", "ﬅ", "“", "\u0345"],
    *["<start_of_text>", "<end_of_text>", "<END_OF_TEXT>", "<ſtart_of_text>", "!<end_of_text>", "<end_of_", "</w>"],
    *["<", "<b>", "&", "&&", "&#", "&#x", "&#;", ";", "amp;", "&amp;", "&lt;", "&#59;", "&#12ab;", "＆", "&notit;"],
    *["&#0;", "&#13;", "&#128;", "&#x81;", "&#xD800;", "&#xFFFF;", "&#1114112;", "&#99999999999999999999;", "&#x301;"],
    *["&#" + "0" * 22 + "39;", "&#" + "0" * 21 + "8217;", "&#x1b;[0m", "\x1b[1;31m", "\x1b[", "\x1b[٣m", "\x1b[1;"],
]
ENTITY_NAMES = sorted(html.entities.html5)


def word(chance, alphabet):
    return "".join(chance.choices(alphabet, k=chance.randint(1, 7)))


def entity(chance):
    name = chance.choice(ENTITY_NAMES)
    code = chance.randrange(chance.choice([0x100, 0x2100, 0x11000]))
    body = chance.choice([name, name, name.upper(), name.rstrip(";"), f"#{code};", f"#{code}", f"#X{code:x};"])
    return "&" + "amp;" * chance.choice([0, 0, 0, 1, 2, 3]) + body


def in_one_script(count, seed=0):
    """`count` texts from each alphabet."""
    chance = random.Random(seed)
    return [
        " ".join(word(chance, alphabet) for _ in range(chance.randint(1, 4)))
        for alphabet in ALPHABETS.values()
        for _ in range(count)
    ]


def jumbled(count, seed=0):
    """Words of any script, HTML entities and awkward fragments, with any white space or none between them."""
    chance = random.Random(seed)
    alphabets = list(ALPHABETS.values())
    makers = [lambda: word(chance, chance.choice(alphabets)), lambda: chance.choice(FRAGMENTS), lambda: entity(chance)]
    return [
        "".join(chance.choice(makers)() + chance.choice(SPACES) for _ in range(chance.randint(0, 9)))
        for _ in range(count)
    ]
