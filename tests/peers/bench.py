"""Runs Throng and its peers in turn, on the same cores and the same work, and prints medians and ratios.

Leave the machine otherwise idle. Without names it runs the benchmarks that have a peer.
"""

import argparse
import tempfile
from pathlib import Path

import bench_audit
import bench_cluster
import bench_data
import bench_distil
import bench_emoji
import bench_exported
import bench_fine_tuning
import bench_inspect
import bench_memory
import bench_pack
import bench_speed
import bench_tokenizer
import bench_two_towers

BENCHMARKS = bench_speed.BENCHMARKS | bench_memory.BENCHMARKS | bench_data.BENCHMARKS | bench_pack.BENCHMARKS
BENCHMARKS |= bench_distil.BENCHMARKS | bench_exported.BENCHMARKS | bench_fine_tuning.BENCHMARKS
BENCHMARKS |= bench_audit.BENCHMARKS | bench_cluster.BENCHMARKS | bench_inspect.BENCHMARKS
BENCHMARKS |= bench_two_towers.BENCHMARKS | bench_tokenizer.BENCHMARKS | bench_emoji.BENCHMARKS


def main():
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--list", action="store_true", help="say what each benchmark measures")
    parser.add_argument("--scratch", help="a folder on the disk to measure, with 20 GiB free")
    options = parser.parse_args()
    if options.list:
        return print("\n".join(f"{name:20}{function.__doc__}" for name, function in BENCHMARKS.items()))
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"{', '.join(unknown)} is none of {', '.join(BENCHMARKS)}")
    for name in options.names or bench_speed.BENCHMARKS:
        print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
            for line in BENCHMARKS[name](Path(folder)):
                print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()
