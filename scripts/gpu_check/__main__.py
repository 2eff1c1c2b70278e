"""Checks Throng on this node, times it beside PyTorch, and writes one JSON file.

It exits with 1 if a part failed or ran out of time, and with 3 if all passed but the goal for an H100 was missed.
"""

import argparse
import json
import os
import re
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from .parts import SIZES, Plan, only
from .schedule import Json, Stage, run_stages
from .verdicts import exit_status, judged


def write(report: Json, file: Path) -> None:
    partial = file.with_name(f"{file.name}.partial")
    partial.write_text(json.dumps(report, indent=1) + "\n")
    partial.replace(file)


def errors_of(record: Json) -> list[str]:
    """The lines of a part's output that name an error, or a test that failed."""
    lines = f"{record.get('stderr', '')}\n{record.get('stdout', '')}".splitlines()
    return [line for line in lines if re.search(r"\berror\b|Error: |\[  FAILED  \]", line, re.IGNORECASE)]


def describe_part(name: str, record: Json) -> str:
    line = f"{record['status']:<12}{name:<24}{record['seconds']:6.1f} s"
    if record["status"] == "passed":
        return line
    return f"{line}  {record['cause']}" + "".join(f"\n{'':<12}{each[:300]}" for each in errors_of(record)[:2])


def describe_verdicts(report: Json) -> str:
    lines = []
    for work, row in report["speeds"].items():
        cells = (
            f"{runner} {1000 * seconds:.1f} ms"
            + (f" ({ratio:.2f} x)" if (ratio := row["speed_up"].get(runner)) else "")
            for runner, seconds in row["seconds_per_step"].items()
        )
        lines.append(f"{work:<12}{', '.join(cells)}")
    words = {True: "passed", False: "FAILED", None: "not judged"}
    lines += [f"{name:<12}{words[report[name]['passed']]}: {report[name]['why']}" for name in ("graphs", "goal")]
    lines += [f"warning: {warning}" for warning in report["warnings"]]
    parts, not_passed = report["parts"], report["not_passed"]
    lines.append(f"{len(parts) - len(not_passed)} of {len(parts)} parts passed.")
    if "machine" in not_passed:  # the likely cause of the other failures, and long since off the screen
        lines += errors_of(parts["machine"])
    return "\n".join(lines)


def check(stages: Sequence[Stage], seconds: float, folder: Path, heading: Json, out: Path) -> Json:
    """Writes the report after every part, so that a check which is cut short leaves what it had."""
    start = time.monotonic()
    parts: dict[str, Json] = {part.name: {"status": "not run"} for stage in stages for part in stage.parts}

    def save() -> Json:
        elapsed = {"seconds": round(time.monotonic() - start, 1)}
        report = judged(parts, heading["sizes"]) | elapsed | heading | {"parts": parts}
        write(report, out)
        return report

    report = save()
    with closing(run_stages(stages, seconds, folder)) as records:
        for name, record in records:
            parts[name] = record
            report = save()
            print(describe_part(name, record), flush=True)
    return report


def fault_of_folder(option: str, folder: Path) -> str | None:
    if not folder.is_dir():
        return f"{option} needs {folder} to be a folder. Make it first, or name another."
    if not os.access(folder, os.W_OK | os.X_OK):
        return f"{option} needs to write in {folder}, which is not allowed. Name another place."
    return None


def fault_of_report(out: Path, force: bool) -> str | None:
    if out.exists() and not (out.is_file() and os.access(out, os.W_OK)):
        return f"--out {out} exists, and is not a file that can be written. Name a new file."
    if out.exists() and not force:
        return f"{out} exists. Name another report with --out, or replace this one with --force."
    return fault_of_folder("--out", out.parent)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run check", description=__doc__)
    parser.add_argument("--bundle", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"), help="the report (default: %(default)s)")
    parser.add_argument("--force", action="store_true", help="replace a report that exists")
    parser.add_argument("--seconds", type=float, default=570, help="the time for all parts (default: %(default)s)")
    parser.add_argument("--only", nargs="+", action="extend", metavar="PART", help="as in: selftest head/eager")
    parser.add_argument("--sizes", choices=list(SIZES), help="default: full on a GPU, and small on a CPU")
    parser.add_argument("--ranks", type=int, default=1, help="for selftest and the MPI tests; each needs its own GPU")
    parser.add_argument("--scratch", type=Path, help="a folder with 4 GiB free (default: the temporary folder)")
    options = parser.parse_args()
    if not 0 < options.seconds < float("inf") or options.ranks < 1:
        parser.error("--seconds and --ranks must be finite, and above 0.")
    options.out = options.out.resolve()  # so that a link stays one
    scratch_fault = fault_of_folder("--scratch", options.scratch) if options.scratch else None
    if fault := fault_of_report(options.out, options.force) or scratch_fault:
        parser.error(fault)
    return options


def main() -> int:
    options = parse_options()
    bundle = json.loads((options.bundle / "bundle.json").read_text())
    sizes = options.sizes or ("full" if bundle["form"] == "cuda" else "small")
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:  # so that the parts are ended too
        signal.signal(number, lambda received, _: sys.exit(128 + received))

    with tempfile.TemporaryDirectory(prefix="throng-", dir=options.scratch, ignore_cleanup_errors=True) as scratch:
        stages = Plan(options.bundle, bundle["form"], SIZES[sizes], options.ranks, Path(scratch).resolve()).stages()
        try:
            stages = only(stages, options.only) if options.only else stages
        except ValueError as error:
            print(f"error: {error}", file=sys.stderr)
            return 2
        heading = {"sizes": sizes, "only": options.only, "bundle": bundle}
        print(f"The report is {options.out}. It is written after every part.", flush=True)
        report = check(stages, options.seconds, options.bundle / "share/throng", heading, options.out)
    print(f"\n{describe_verdicts(report)}\nThe report is {options.out}.")
    return exit_status(report)


if __name__ == "__main__":
    sys.exit(main())
