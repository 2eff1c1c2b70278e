"""Writes tests/golden/program.pt2, which the tests of the .pt2 reader damage. Run it with tests/e2e on PYTHONPATH."""

import json
import tempfile
import zipfile
from pathlib import Path

import torch
from exported_models import import_model
from torch import nn
from torch.nn import functional


class Seed(nn.Module):
    """Small, with each kind of argument and subgraph."""

    def __init__(self):
        super().__init__()
        self.stem, self.norm, self.out = nn.Conv2d(3, 4, 3, stride=2), nn.BatchNorm2d(4), nn.Linear(4, 4)
        self.register_buffer("order", torch.tensor([1, 0, 3, 2]))
        self.register_buffer("ramp", torch.linspace(0, 1, 4), persistent=False)

    def forward(self, images):
        x = functional.max_pool2d(self.norm(self.stem(images)).relu_(), 2).contiguous(memory_format=torch.channels_last)
        x = functional.dropout(x.reshape(x.shape[0] * 4, -1).mean(1).view(x.shape[0], 4), 0.1, self.training)
        with torch.no_grad():
            shift = x * self.ramp + torch.arange(4, dtype=torch.float32)
        left, right = torch.cond(x.sum() > 0, lambda x: self.out(x), lambda x: x.cos(), (x,)).chunk(2, dim=1)
        return functional.gelu(torch.cat([right, left], 1)[:, self.order], approximate="tanh") + shift


def main():
    out = Path(__file__).resolve().parents[1] / "golden/program.pt2"
    with tempfile.TemporaryDirectory() as folder:
        made = import_model(f"{__file__}:Seed", Path(folder) / "m.pt2", "--size", 9, 9)
        with zipfile.ZipFile(made) as source, zipfile.ZipFile(out, "w") as target:
            for name in source.namelist():
                content = source.read(name)
                if name.endswith("/throng.json"):  # which has this file's path
                    content = json.dumps(json.loads(content) | {"source": "", "loads_into": ""})
                target.writestr(zipfile.ZipInfo(name), content)


if __name__ == "__main__":
    main()
