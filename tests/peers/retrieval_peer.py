"""Exact search by FAISS's flat index, and exact paired ranks by open_clip's chunked metrics."""

import argparse

import faiss
import torch
from backbone_peer import keep_freed_memory
from head_peer import print_timing
from open_clip_train.metrics import get_clip_metrics


def top_ten(queries, gallery):
    index = faiss.IndexFlatIP(gallery.shape[1])
    index.add(gallery.numpy())
    return index.search(queries.numpy(), 10)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["faiss", "open_clip"])
    for name in "rows", "dim", "steps":
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--chunk", type=int, default=512, help="open_clip's; its default of 4,096 is slower on a CPU")
    parser.add_argument("--precision", help="passed over: exact results need fp32")
    options = parser.parse_args()
    keep_freed_memory()
    common, *noise = torch.randn(3, options.rows, options.dim)
    sides = [torch.nn.functional.normalize(common + 2.1 * own) for own in noise]
    if options.peer == "faiss":
        print_timing(lambda: top_ten(*sides), options.steps, warm_up=0)
    else:
        print_timing(lambda: get_clip_metrics(*sides, 1.0, retrieval_chunk_size=options.chunk), options.steps, 0)


if __name__ == "__main__":
    main()
