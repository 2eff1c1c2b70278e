"""The tokenizer beside open_clip's."""

import random
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from harness import ROOT


def tokenizer(folder: Path) -> Iterator[str]:
    """Captions a second of processor time, against open_clip's SimpleTokenizer with its cache of words filled"""
    import made_up_texts
    import open_clip
    from tokenizing import emoji_captions, tokenised

    subprocess.run([ROOT / "run", "build", "tokenizing_program"], check=True)
    peer = open_clip.get_tokenizer("ViT-B-32")
    captions = emoji_captions()
    chance = random.Random(0)
    for name, texts in {
        "emoji captions": captions,
        "five of them joined": [", ".join(chance.choices(captions, k=5)) for _ in range(5000)],
        "random words in 20 alphabets": made_up_texts.in_one_script(250),
    }.items():
        peer(texts)
        runs, peer_seconds = [], []
        for _ in range(5):
            runs.append(tokenised(peer, texts, folder))
            start = time.process_time()
            peer(texts)
            peer_seconds.append(time.process_time() - start)
        ours = len(texts) / statistics.median(run["seconds"] for run in runs)
        theirs = len(texts) / statistics.median(peer_seconds)
        yield (
            f"{name}, {statistics.mean(runs[0]['tokens']):.0f} tokens each: "
            f"Throng {ours:,.0f}, open_clip {theirs:,.0f}: {ours / theirs:.1f} times as fast"
        )
    yield f"loading the definition: {statistics.median(run['load_seconds'] for run in runs) * 1000:.0f} ms"


BENCHMARKS = {"tokenizer": tokenizer}
