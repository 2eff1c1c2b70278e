"""A sampled, sharded CosFace head under autograd, with dense gradients and dense SGD, as arcface_torch's works."""

import argparse
import json
import statistics
import time

import torch
from backbone_peer import PRECISIONS, WARM_UP_STEPS, add_device_option, peak_bytes, prepare, wait_for_device
from torch import distributed, nn


def over_ranks(values, operation):
    if distributed.is_initialized():
        distributed.all_reduce(values, operation)


class ShardedCrossEntropy(torch.autograd.Function):
    """Works in place on one rank's columns of the logits."""

    @staticmethod
    def forward(context, logits, rows, columns):
        most = logits.amax(1, keepdim=True)
        over_ranks(most, distributed.ReduceOp.MAX)
        total = logits.sub_(most).exp_().sum(1, keepdim=True)
        over_ranks(total, distributed.ReduceOp.SUM)
        chances = logits.new_zeros(len(logits))
        chances[rows] = logits.div_(total)[rows, columns]
        over_ranks(chances, distributed.ReduceOp.SUM)
        context.save_for_backward(logits, rows, columns)
        return -chances.clamp_min(1e-30).log().mean()

    @staticmethod
    def backward(context, gradient):
        chances, rows, columns = context.saved_tensors
        chances[rows, columns] -= 1
        return chances.mul_(gradient / len(chances)), None, None


class PartialFc(nn.Module):
    def __init__(self, first, count, dimensions, rate, precision):
        super().__init__()
        self.first, self.sampled, self.precision = first, int(rate * count), precision
        self.centres = nn.Parameter(0.01 * torch.randn(count, dimensions))

    def forward(self, embeddings, labels):
        local = labels - self.first
        (rows,) = ((local >= 0) & (local < len(self.centres))).nonzero(as_tuple=True)
        lots = torch.rand(len(self.centres), device=labels.device).index_fill_(0, local[rows], 2)
        chosen = lots.topk(self.sampled).indices.sort().values
        columns = torch.searchsorted(chosen, local[rows])
        with torch.autocast(labels.device.type, PRECISIONS[self.precision], enabled=self.precision != "fp32"):
            cosines = nn.functional.normalize(embeddings) @ nn.functional.normalize(self.centres[chosen]).T
        cosines = cosines.float().clamp(-1, 1)
        cosines[rows, columns] -= 0.4
        return ShardedCrossEntropy.apply(64 * cosines, rows, columns)


def sgd(parameters):
    return torch.optim.SGD(parameters, lr=0.1, momentum=0.9, weight_decay=5e-4, fused=True)


def print_timing(step, steps, warm_up=1):
    seconds = []
    for _ in range(warm_up + steps):
        start = time.perf_counter()
        step()
        wait_for_device()
        seconds.append(time.perf_counter() - start)
    if not distributed.is_initialized() or distributed.get_rank() == 0:
        print(json.dumps({"seconds_per_step": statistics.median(seconds[warm_up:]), "peak_bytes": peak_bytes()}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "classes", "batch", "dim", "steps":
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--rate", type=float, required=True)
    parser.add_argument("--precision", choices=list(PRECISIONS), default="bf16")
    parser.add_argument("--mode", choices=["eager", "compile"], default="eager")
    add_device_option(parser)
    options = parser.parse_args()
    prepare(options.device)
    head = PartialFc(0, options.classes, options.dim, options.rate, options.precision).to(options.device)
    optimiser = sgd(head.parameters())
    forward = torch.compile(head) if options.mode == "compile" else head
    embeddings = torch.randn(options.batch, options.dim, device=options.device, requires_grad=True)

    def step():
        forward(embeddings, torch.randint(options.classes, (options.batch,), device=options.device)).backward()
        optimiser.step()
        optimiser.zero_grad()

    print_timing(step, options.steps, WARM_UP_STEPS)


if __name__ == "__main__":
    main()
