"""Small networks as a user might write them, for `throng-import own_models.py:FUNCTION`."""

import random

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Awkward(nn.Module):
    """Has one of each kind of state that an archive must carry, and a constant that differs between the modes."""

    def __init__(self, width=6):
        super().__init__()
        self.model = nn.Sequential(nn.Conv2d(3, width, 3), nn.BatchNorm2d(width), nn.ReLU(), nn.Dropout(0.3))
        self.first, self.second, self.unused = (nn.Linear(width, width) for _ in range(3))
        self.second.weight = self.first.weight
        self.first.bias.requires_grad = False
        self.register_buffer("order", torch.arange(width).flip(0))
        self.register_buffer("shift", torch.rand(width), persistent=False)
        self.register_buffer("average", torch.ones(width))

    def forward(self, images):
        features = self.model(images * torch.tensor([2.0 if self.training else 3.0])).mean((2, 3))
        features = features[:, self.order] * self.average + self.shift
        if self.training:
            self.average = 0.9 * self.average + 0.1 * features.detach().mean(0)
        return self.second(self.first(features))


class Returning(nn.Module):
    def __init__(self, form):
        super().__init__()
        self.conv, self.form = nn.Conv2d(3, 4, 3, stride=2), form

    def forward(self, images):
        maps = self.conv(images)
        vector = maps.mean((2, 3))
        return {
            "map": maps,
            "tokens": maps.flatten(2).transpose(1, 2),
            "with_norm": (vector, vector.norm(dim=1, keepdim=True)),
            "two": {"a": vector, "b": 2 * vector},
            "logits_in_training": (vector[:, :3], vector) if self.training else vector,
            "only_logits_in_training": vector[:, :3] if self.training else vector,
            "squeezed": maps.mean((2, 3), keepdim=True).squeeze(),
        }[self.form]


def classifying(classes=1000):
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    network.add_module("fc", nn.Linear(4, classes))
    return network


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return ctx.factor * gradient, None


@torch.library.custom_op("own_models::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


twice.register_fake(torch.empty_like)
twice.register_autograd(lambda ctx, gradient: 2 * gradient)


class Trap(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.calls, self.generator = kind, 0, np.random.default_rng(0)
        self.linear = nn.Linear(4, 4)
        self.norm = nn.BatchNorm1d(4, momentum=None if kind == "cumulative" else 0.1)
        if kind == "masked":
            self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4, batch_first=True), 1)
            self.register_buffer("mask", torch.ones(2, 2, dtype=torch.bool).triu(1))
        if kind == "integer_counter":
            self.register_buffer("count", torch.tensor(0))
        if kind == "batch_statistics":
            self.norm = nn.BatchNorm2d(1, track_running_stats=False)
        if kind == "module_hook":
            self.register_full_backward_hook(lambda *_: None)
        if kind == "weight_hook":
            self.linear.weight.register_hook(lambda gradient: gradient.clamp(-1e3, 1e3))

    def forward(self, x):
        x = self.linear(x)
        match self.kind:
            case "function" | "harmless_function":
                return Reversal.apply(x, -1 if self.kind == "function" else 1)
            case "tensor_hook" if x.requires_grad:
                x.register_hook(lambda gradient: gradient.clamp(-1e3, 1e3))
            case "reentrant" | "checkpoint" if self.training:
                return checkpoint(self.linear, x, use_reentrant=self.kind == "reentrant")
            case "random" if self.training:
                return x * random.random()
            case "numpy" if self.training:
                return x * np.random.rand()
            case "generator" if self.training:
                return x * self.generator.random()
            case "warm_up" if self.training:
                self.calls += 1
                return x if self.calls < 1000 else 2 * x
            case "if" if x.sum() > 0:
                return -x
            case "traced" if torch.compiler.is_exporting():
                return x + 1
            case "reshaped_buffer" if self.training:
                self.norm.running_mean = x.detach().mean(0, keepdim=True)
            case "written_weight":
                self.linear.weight.data.mul_(0.9)
            case "large_batch" if x.shape[0] > 100:
                return -x
            case "loop":
                return torch.stack([row + 1 for row in x])
            case "operator":
                return twice(x)
            case "masked":
                return self.encoder(torch.stack([x, -x], 1), mask=self.mask)[:, 1]
            case "integer_counter" if self.training:
                self.count.add_(1)
            case "batch_statistics":
                return self.norm(x.reshape(-1, 1, 2, 2)).flatten(1)
            case "cumulative":
                return self.norm(x)
        return x


class Trapped(nn.Module):
    """The trap lies in a branch that a zero scale hides, as in a new residual block."""

    def __init__(self, kind):
        super().__init__()
        self.conv, self.branch, self.scale = nn.Conv2d(3, 4, 3), nn.Sequential(Trap(kind)), nn.Parameter(torch.zeros(4))

    def forward(self, images):
        x = self.conv(images).mean((2, 3))
        return x + self.scale * self.branch(x)
