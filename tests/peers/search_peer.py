"""What `throng bench retrieve` times, in plain PyTorch: fp32 products and top-k, from host memory to host memory."""

import argparse

import torch
from backbone_peer import add_device_option, prepare
from head_peer import print_timing

SCORES_AT_ONCE = 2**29


def best(queries: torch.Tensor, gallery: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    scores, ids = (torch.nn.functional.normalize(queries) @ gallery.T).topk(k)
    return scores, ids


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "--queries", "--gallery", "--dim", "-k", "--steps":
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--mode", choices=["eager", "compile"], default="eager")
    add_device_option(parser)
    options = parser.parse_args()
    prepare(options.device)
    queries, gallery = (torch.rand(rows, options.dim) - 0.5 for rows in (options.queries, options.gallery))
    best_of_block = torch.compile(best) if options.mode == "compile" else best

    def search() -> list[torch.Tensor]:
        units = torch.nn.functional.normalize(gallery.to(options.device))
        blocks = queries.to(options.device).split(max(1, SCORES_AT_ONCE // options.gallery))
        found = [best_of_block(block, units, options.k) for block in blocks]
        return [torch.cat(column).cpu() for column in zip(*found, strict=True)]

    print_timing(search, options.steps)


if __name__ == "__main__":
    main()
