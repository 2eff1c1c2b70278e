"""The seconds that LibTorch's bare int8 product takes for 1e9 operations, in the fastest of a few shapes."""

import json
import statistics
import timeit
from functools import partial

import torch

INNER = 512


def giga_operation_seconds(rows: int, columns: int) -> float:
    left, right = (torch.randint(-127, 128, (count, INNER), dtype=torch.int8) for count in (rows, columns))
    sums = torch.empty(rows, columns, dtype=torch.int32)
    times = timeit.repeat(partial(torch._int_mm, left, right.t(), out=sums), number=1, repeat=51)
    return statistics.median(times) / (2e-9 * rows * columns * INNER)


if __name__ == "__main__":
    shapes = (256, 512), (256, 1024), (1024, 2048)
    print(json.dumps({"seconds_per_step": min(giga_operation_seconds(*shape) for shape in shapes)}))
