"""Exact search by FAISS's flat index, and exact paired ranks in chunks of queries, as open_clip counts them."""

import argparse

import faiss
import torch
from backbone_peer import keep_freed_memory
from head_peer import print_timing


def top_ten(queries, gallery):
    index = faiss.IndexFlatIP(gallery.shape[1])
    index.add(gallery.numpy())
    return index.search(queries.numpy(), 10)


def ranks_of_matches(queries, gallery):
    found = []
    for rows in torch.arange(len(queries)).split(1024):
        scores = queries[rows] @ gallery.T
        match = scores.gather(1, rows[:, None])
        is_earlier = torch.arange(len(gallery)) < rows[:, None]
        found.append(((scores > match) | ((scores == match) & is_earlier)).sum(1))
    return torch.cat(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["faiss", "chunks"])
    for name in "rows", "dim", "steps":
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--precision", help="passed over: exact results need fp32")
    options = parser.parse_args()
    keep_freed_memory()
    common, *noise = torch.rand(3, options.rows, options.dim) - 0.5
    queries, gallery = (torch.nn.functional.normalize(common + 2.1 * own) for own in noise)
    if options.peer == "faiss":
        print_timing(lambda: top_ten(queries, gallery), options.steps, warm_up=0)
    else:
        print_timing(lambda: (ranks_of_matches(queries, gallery), ranks_of_matches(gallery, queries)), options.steps, 0)


if __name__ == "__main__":
    main()
