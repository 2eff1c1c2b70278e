"""Whole training as arcface_torch runs it: eager DDP, a Partial FC head and a DataLoader.

Start it with torchrun, or plainly for one rank. With --classes in place of --data, random batches wait ready in memory.
"""

import argparse
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import torch
import torch_networks
from backbone_peer import PRECISIONS, WARM_UP_STEPS, add_device_option, prepare
from head_peer import PartialFc, print_timing, sgd
from torch import distributed
from torch.utils import data


class Faces(data.Dataset):
    """The encoded images wait in memory, which spares the peer its reads."""

    def __init__(self, folder):
        import h5py  # these two only with --data
        from pictures import pieces, pixels

        self.decode = pixels
        with h5py.File(folder / "dataset.h5") as index:
            self.classes = int(index.attrs["classes"])
        self.samples = []
        for path in folder.glob("shard-*.h5"):
            with h5py.File(path) as shard:
                self.samples += zip(pieces(shard, "bytes", "offsets"), shard["labels"][:], strict=True)

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        image, label = self.samples[index]
        picture = torch.tensor(self.decode(image))
        return picture.flip(1) if torch.rand(()) < 0.5 else picture, label


def random_batches(options: argparse.Namespace, count: int) -> Iterator[list[torch.Tensor]]:
    shape = count, options.size, options.size, 3
    batches = [
        [torch.randint(256, shape, dtype=torch.uint8), torch.randint(options.classes, (count,))] for _ in range(8)
    ]
    if options.device == "cuda":
        batches = [[each.pin_memory() for each in batch] for batch in batches]
    return itertools.cycle(batches)


def join_ranks(device: str) -> None:
    backend = "nccl" if device == "cuda" else "gloo"
    if device == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    if "TORCHELASTIC_RUN_ID" in os.environ:
        distributed.init_process_group(backend)
    else:
        distributed.init_process_group(backend, store=distributed.HashStore(), rank=0, world_size=1)


def gathered(mine):
    everyone = mine.new_empty(distributed.get_world_size() * len(mine), *mine.shape[1:])
    distributed.all_gather_into_tensor(everyone, mine.detach())
    return everyone


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--data", type=Path)
    source.add_argument("--classes", type=int)
    parser.add_argument("--arch", default="iresnet18")
    parser.add_argument("--size", type=int, default=112)
    parser.add_argument("--warmup", type=int, default=WARM_UP_STEPS)
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--rate", type=float, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--precision", choices=list(PRECISIONS), default="bf16")
    add_device_option(parser)
    options = parser.parse_args()
    prepare(options.device)
    join_ranks(options.device)
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    if options.data:
        faces = Faces(options.data)
        loader = data.DataLoader(faces, options.batch // ranks, sampler=data.DistributedSampler(faces), num_workers=1)
        classes, batches = faces.classes, itertools.chain.from_iterable(itertools.repeat(loader))
    else:
        classes, batches = options.classes, random_batches(options, options.batch // ranks)
    network = torch_networks.build(options.arch, options.size).to(options.device, memory_format=torch.channels_last)
    backbone = torch.nn.parallel.DistributedDataParallel(network, broadcast_buffers=False, gradient_as_bucket_view=True)
    first, end = (classes * part // ranks for part in (rank, rank + 1))
    head = PartialFc(first, end - first, 512, options.rate, options.precision).to(options.device)
    optimiser = sgd([*(each for each in network.parameters() if each.requires_grad), head.centres])

    def step():
        images, labels = (each.to(options.device, non_blocking=True) for each in next(batches))
        with torch.autocast(options.device, PRECISIONS[options.precision], enabled=options.precision != "fp32"):
            mine = backbone(torch_networks.normalised(options.arch, images))
        everyone = gathered(mine).requires_grad_()
        head(everyone, gathered(labels)).backward()
        distributed.all_reduce(everyone.grad)
        mine.backward(ranks * everyone.grad.chunk(ranks)[rank])
        torch.nn.utils.clip_grad_norm_(network.parameters(), 5, foreach=True)
        optimiser.step()
        optimiser.zero_grad()

    print_timing(step, options.steps, options.warmup)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
