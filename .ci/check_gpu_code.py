"""Checks what nvcc made of the kernels: none may spill, and BatchNorm's wide passes must move 16 bytes at a time."""

import argparse
import re
import sys
from dataclasses import dataclass
from pathlib import Path

RESOURCES = re.compile(
    r"Compiling entry function '(?P<kernel>.*)' for '(?P<gpu>sm_\d+)'.*\n(?:.*\n)*?"
    r".* (?P<stored>\d+) bytes spill stores, (?P<loaded>\d+) bytes spill loads\n(?:.*\n)*?"
    r".*Used (?P<registers>\d+) registers"
)
WIDE_PASS = re.compile(r"Sweep<(?P<name>\w+<WidePack<\w+>(?:, \w+)? ?>)")
# What moves data between registers and the GPU's memory. Shared memory has LDS and STS.
ACCESS = re.compile(r"\b(?:LD|ST)[GL]?(?:\.\w+)*(?= )")


@dataclass(frozen=True)
class Resources:
    kernel: str
    gpu: str
    registers: int
    spilled_bytes: int


def shortened(text: str) -> str:
    return re.sub(r"\b(?:throng|kernels|gpu_norm|Kokkos|Impl)::", "", text)


def resources_in(report: str) -> list[Resources]:
    found = [
        Resources(each["kernel"], each["gpu"], int(each["registers"]), int(each["stored"]) + int(each["loaded"]))
        for each in RESOURCES.finditer(shortened(report))
    ]
    # A source may have no kernel, but ptxas says something of every source.
    kernels = max(report.count("Compiling entry function"), report.count(" registers"))
    if "ptxas info" not in report or len(found) != kernels:
        sys.exit(f"error: ptxas's report has a form that {__file__} does not know. Adapt RESOURCES there.")
    return found


def accesses_in_wide_loop(code: str) -> list[str]:
    """Those of the innermost loop that has a wide load. Empty if no loop has one."""
    loops = []
    for branch in re.finditer(r"BRA .*\((\.L_\w+)\)", code):
        start = code.find(f"\n{branch[1]}:", 0, branch.start())
        if start >= 0:
            loops.append(code[start : branch.start()])
    wide_loops = [loop for loop in loops if re.search(r"\bLDG\S*\.128", loop)]
    return ACCESS.findall(min(wide_loops, key=len, default=""))


def check_wide_passes(sass: str, resources: list[Resources]) -> list[str]:
    """Prints a line for each pass, and returns the faults."""
    faults = []
    rows = []
    for code in re.split(r"\n//-+ kernel ", shortened(sass))[1:]:
        title = WIDE_PASS.search(code.partition("\n")[0])
        if title is None:
            continue
        name = title["name"].replace(" >", ">")
        accesses = accesses_in_wide_loop(code)
        narrow = sorted({access for access in accesses if ".128" not in access})
        if not accesses:
            faults.append(f"{name} has no loop with a 16-byte load")
        if narrow:
            faults.append(f"the loop of {name} has accesses of less than 16 bytes: {', '.join(narrow)}")
        builds = [each for each in resources if title[0] in each.kernel]
        registers = ", ".join(f"{each.registers} ({each.gpu})" for each in builds)
        spilled = max(each.spilled_bytes for each in builds)
        loads, stores = (sum(each.startswith(kind) and ".128" in each for each in accesses) for kind in ("LD", "ST"))
        rows.append(f"{name:42}{registers:26}{spilled:7}{loads:9}{stores:9}")
    print(f"{'pass':42}{'registers':26}spilled  LDG.128  STG.128", *sorted(rows), sep="\n")
    return faults if rows else ["the SASS has no pass with WidePack"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path, help="what ptxas -v printed, demangled")
    parser.add_argument("--batch-norm", type=Path, metavar="SASS", help="what nvdisasm printed for it, demangled")
    arguments = parser.parse_args()
    resources = resources_in(arguments.report.read_text())
    faults = [
        f"{each.spilled_bytes} bytes are spilled on {each.gpu} by {each.kernel[:200]}"
        for each in resources
        if each.spilled_bytes > 0
    ]
    if arguments.batch_norm is not None:
        faults += check_wide_passes(arguments.batch_norm.read_text(), resources)
    if faults:
        sys.exit("\n".join(f"error: {fault}" for fault in faults))


if __name__ == "__main__":
    main()
