"""Writes tests/golden/two_towers.pt2, which the unit tests train and damage. Run it with import/ on PYTHONPATH."""

import json
import zipfile
from pathlib import Path

import torch
from throng_import import archive
from throng_import.embedder import ImageEmbedder, Readout
from throng_import.exporting import export
from throng_import.model import Model, TextSide
from throng_import.preprocessing import Preprocessing
from throng_import.text_embedder import TextEmbedder, export_text
from torch import nn

SIZE, CONTEXT, WIDTH, FEATURES, NOISE, START, END = 9, 12, 8, 4, 4, 512, 513
CLASSES = ["named", "controls", "digits", "spaces", "letters", "numbers", "symbols"]
TOKENIZER = {
    **{"version": 1, "kind": "SimpleTokenizer", "context": CONTEXT, "vocabulary": END + 1, "start": START, "end": END},
    **{table: {} for table in ["punctuation", "replacements", "entities", "closed_entities", "numbered_entities"]},
    **{"lower_case": True, "classes": {name: [] for name in CLASSES}, "literals": [], "special_ids": {}},
    **{"byte_ids": list(range(256)), "last_byte_ids": list(range(256, 512)), "merges": []},
}
DESCRIPTION = {
    **{"version": 1, "name": "two towers", "source": "", "loads_into": "", "input_size": [SIZE, SIZE]},
    **{"mean": [0.5] * 3, "std": [0.5] * 3, "colour_order": "RGB", "filter": "bilinear", "centre_crop": 0},
    **{"crop_rounding": "even", "text": {"log_scale": "logit_scale", "bias": "logit_bias"}},
    "no_decay": ["positions"],
}


def noise_for(inputs, training):
    """Each side's embedding ends in this, so that a test can see its random numbers."""
    return (torch.rand if training else torch.zeros)(inputs.shape[0], NOISE)


class Visual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.norm, self.out = nn.Conv2d(3, 4, 3, stride=2), nn.BatchNorm2d(4), nn.Linear(4, FEATURES)

    def forward(self, images):
        images = images.tanh()  # with which both sides draw at their third node
        noise = noise_for(images, self.training)
        return torch.cat([self.out(self.norm(self.stem(images)).relu().mean((2, 3))) * (1 + noise), noise], 1)


class TwoTowers(nn.Module):
    def __init__(self):
        super().__init__()
        self.positions = nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        self.logit_scale, self.logit_bias = nn.Parameter(torch.tensor(2.0)), nn.Parameter(torch.tensor(-1.0))
        self.visual = Visual()
        self.table, self.out = nn.Embedding(END + 1, WIDTH), nn.Linear(WIDTH, FEATURES)

    def encode_text(self, tokens):
        """The sum as far as the end token, so that the table's gradient is easily worked out."""
        noise = noise_for(tokens, self.training)
        vectors = self.table(tokens)
        vectors += self.positions[: tokens.shape[1]]
        pooled = vectors.cumsum(1)[torch.arange(tokens.shape[0]), tokens.argmax(1)]
        return torch.cat([self.out(pooled) * (1 + noise), noise], 1)


def main():
    torch.manual_seed(0)
    module, tokenizer = TwoTowers(), json.dumps(TOKENIZER).encode()
    text = TextSide(module.encode_text, None, tokenizer, CONTEXT, START, END, "logit_scale", "logit_bias", [])
    model = Model(module, "two towers", "", Preprocessing(size=(SIZE, SIZE)), image_tower="visual", text=text)
    images = ImageEmbedder(model, dict.fromkeys([False, True], Readout("")), None)
    image_programs = {training: export(images, training) for training in (False, True)}
    text_programs = export_text(TextEmbedder(model, text))
    for programs in image_programs, text_programs:
        calls = [node.target for node in programs[True].graph.nodes if node.op == "call_function"]
        assert calls.index(torch.ops.aten.rand.default) == 2
    made = archive.join(image_programs, text_programs, DESCRIPTION, tokenizer)
    out = Path(__file__).resolve().parents[1] / "golden/two_towers.pt2"
    with zipfile.ZipFile(made) as source, zipfile.ZipFile(out, "w") as target:
        for name in source.namelist():
            target.writestr(zipfile.ZipInfo(name), source.read(name))


if __name__ == "__main__":
    main()
