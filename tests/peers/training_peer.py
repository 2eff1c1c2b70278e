"""Whole training as arcface_torch runs it: eager DDP, a Partial FC head and a DataLoader. Start it with torchrun."""

import argparse
import itertools
from pathlib import Path

import h5py
import torch
import torch_networks
from backbone_peer import PRECISIONS, keep_freed_memory
from head_peer import PartialFc, print_timing, sgd
from pictures import pieces, pixels
from torch import distributed
from torch.utils import data


class Faces(data.Dataset):
    """The encoded images wait in memory, which spares the peer its reads."""

    def __init__(self, folder):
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
        picture = torch.tensor(pixels(image))
        return picture.flip(1) if torch.rand(()) < 0.5 else picture, label


def gathered(mine):
    everyone = mine.new_empty(distributed.get_world_size() * len(mine), *mine.shape[1:])
    distributed.all_gather_into_tensor(everyone, mine.detach())
    return everyone


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--rate", type=float, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--precision", choices=list(PRECISIONS), default="bf16")
    options = parser.parse_args()
    keep_freed_memory()
    distributed.init_process_group("gloo")
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    faces = Faces(options.data)
    loader = data.DataLoader(faces, options.batch // ranks, sampler=data.DistributedSampler(faces), num_workers=1)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    network = torch_networks.build("iresnet18").to(memory_format=torch.channels_last)
    backbone = torch.nn.parallel.DistributedDataParallel(network, broadcast_buffers=False, gradient_as_bucket_view=True)
    first, end = (faces.classes * part // ranks for part in (rank, rank + 1))
    head = PartialFc(first, end - first, 512, options.rate, options.precision)
    optimiser = sgd([*(each for each in network.parameters() if each.requires_grad), head.centres])

    def step():
        images, labels = next(batches)
        with torch.autocast("cpu", PRECISIONS[options.precision], enabled=options.precision != "fp32"):
            mine = backbone(torch_networks.normalised("iresnet18", images))
        everyone = gathered(mine).requires_grad_()
        head(everyone, gathered(labels)).backward()
        distributed.all_reduce(everyone.grad)
        mine.backward(ranks * everyone.grad.chunk(ranks)[rank])
        torch.nn.utils.clip_grad_norm_(network.parameters(), 5, foreach=True)
        optimiser.step()
        optimiser.zero_grad()

    print_timing(step, options.steps, warm_up=0)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
