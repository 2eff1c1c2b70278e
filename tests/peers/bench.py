"""Runs Throng and its peers in turn, on the same cores and the same work, and prints medians and ratios.

Leave the machine otherwise idle. Without names it runs the speed benchmarks, each beside its best peer and its limit.
"""

import argparse
import importlib
import tempfile
import time
from pathlib import Path

from measuring import processor
from results import Result, table

# In the order of docs/performance.md.
TOPICS = ["data", "pack", "training", "backbones", "exported", "embed", "search", "two_towers", "cluster", "tokenizer"]
TOPICS += ["memory", "accuracy", "fine_tuning", "distil", "emoji", "audit", "inspect"]


def gathered(attribute):
    modules = (importlib.import_module(f"bench_{topic}") for topic in TOPICS)
    return {name: function for module in modules for name, function in getattr(module, attribute, {}).items()}


SPEED = gathered("SPEED")
BENCHMARKS = SPEED | gathered("BENCHMARKS")


def run(name, scratch):
    """Prints a benchmark's lines as they come, and returns the Results among them."""
    print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
    start, results = time.perf_counter(), []
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        for line in BENCHMARKS[name](Path(folder)):
            print(f"  {line}", flush=True)
            if isinstance(line, Result):
                results.append(line)
    print(f"  ({(time.perf_counter() - start) / 60:.1f} minutes)", flush=True)
    return results


def main():
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--list", action="store_true", help="say what each measures; * marks the speed benchmarks")
    parser.add_argument("--scratch", help="a folder on the disk to measure, with 20 GiB free")
    options = parser.parse_args()
    if options.list:
        for name, function in BENCHMARKS.items():
            print(f"{name:20}{'*' if name in SPEED else ' '} {function.__doc__}")
        return
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"{', '.join(unknown)} is none of {', '.join(BENCHMARKS)}")
    print(processor(), flush=True)
    results = [result for name in options.names or SPEED for result in run(name, options.scratch)]
    if results:
        print(f"\n{processor()}\n\n{table(results)}")


if __name__ == "__main__":
    main()
