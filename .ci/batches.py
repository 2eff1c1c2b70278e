"""Runs clang-tidy, or a compiler's checks, on sources that are joined into batches.

Most of the time of either goes into the headers, which a batch reads once. Only a batch that passes is believed: the
sources of one that fails are checked one by one, and those results count.

usage: batches.py tidy BUILD SOURCE... -- CLANG_TIDY OPTION...
       batches.py compile BUILD SOURCE... -- CLANG_SCAN_DEPS
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

MOST_IN_A_BATCH = 12
# A line at the left margin of an unnamed namespace that declares something.
DECLARATION = re.compile(
    r"^(?:(?:class|struct|enum class|enum|using) (\w+)|[\w\[][\w:<>,&*\[\] ]*?[ &*](\w+)(?:\(|\{| =|;)).*", re.M
)
# The headers that a precompiled one may bring in, and so hide the lack of.
LIBRARY_HEADER = re.compile(r"/c\+\+/([\d.]+/)?[a-z_]+$|/fmt/\w+\.h$|/nlohmann/json\.hpp$|/ATen/core/Tensor\.h$")

Check = Callable[[list[str], Path], str]  # takes a compiler's arguments and a source, and gives what run() does


@dataclass
class Source:
    path: Path
    arguments: list[str]  # the compiler and its flags
    local_names: dict[str, str]  # with the line of an alias, which may be repeated
    headers: frozenset[str] = frozenset()

    def may_follow(self, batch: list["Source"]) -> bool:
        """It must find no header already included that it would lack alone."""
        last = batch[-1]
        if len(batch) == MOST_IN_A_BATCH or last.arguments != self.arguments or not last.headers <= self.headers:
            return False
        return not any(
            name in other.local_names and (not alias or alias != other.local_names[name])
            for other in batch
            for name, alias in self.local_names.items()
        )


def local_names(text: str) -> dict[str, str]:
    unnamed = "".join(re.findall(r"^namespace \{$(.*?)^\}  // namespace$", text, re.M | re.S))
    found = DECLARATION.finditer(unnamed + "".join(re.findall(r"^int main\(", text, re.M)))
    return {each[1] or each[2]: each[0] if each[0].startswith(("using ", "namespace ")) else "" for each in found}


def read_sources(build: Path, paths: list[str]) -> list[Source]:
    commands = {
        Path(each["file"]): each["command"] for each in json.loads((build / "compile_commands.json").read_text())
    }
    sources = []
    for path in (Path(each).resolve() for each in paths):
        # One that the default build leaves out borrows the flags of a neighbour.
        neighbours = sorted(commands, key=lambda other: -len(os.path.commonpath([other.parent, path.parent])))
        words = shlex.split(commands.get(path) or commands[neighbours[0]])
        sources.append(Source(path, words[: words.index("-o")], local_names(path.read_text())))
    return sources


def find_headers(sources: list[Source], build: Path, scanner: list[str]) -> None:
    scan = [*scanner, f"--compilation-database={build / 'compile_commands.json'}"]
    rules = subprocess.run(scan, capture_output=True, text=True, check=True).stdout.replace("\\\n", "")
    reached = {Path(words[1]): words[2:] for words in map(shlex.split, rules.splitlines())}
    for source in sources:
        source.headers = frozenset(
            os.path.normpath(each) for each in reached[source.path] if LIBRARY_HEADER.search(each)
        )


def form_batches(sources: list[Source]) -> list[list[Source]]:
    batches: list[list[Source]] = []
    for source in sorted(sources, key=lambda each: (len(each.headers), each.path)):
        if fitting := [batch for batch in batches if source.may_follow(batch)]:
            max(fitting, key=lambda batch: len(batch[-1].headers)).append(source)
        else:
            batches.append([source])
    return sorted(batches, key=len, reverse=True)


def run(command: list[str]) -> str:
    """What it printed, if it failed."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return "" if done.returncode == 0 else f"{done.stdout}{command[0]} ended with status {done.returncode}\n"


def compile_check(arguments: list[str], path: Path) -> str:
    return run([*arguments, "-fsyntax-only", str(path)])


def tidy_check(tidy: list[str], arguments: list[str], path: Path) -> str:
    """Only from a database does clang-tidy learn where the compiler is, and so which standard library it has."""
    with tempfile.TemporaryDirectory() as folder:
        entry = {"directory": folder, "file": str(path), "arguments": [*arguments, "-c", str(path)]}
        Path(folder, "compile_commands.json").write_text(json.dumps([entry]))
        return run([*tidy, "-p", folder, str(path)])


def passes(batch: list[Source], check: Check) -> bool:
    fault = ""
    if len(batch) > 1:
        with tempfile.NamedTemporaryFile("w", suffix=".cpp") as joined:
            # An #undef makes clang-tidy forget what has been included.
            joined.write(
                "".join(f'#undef THRONG_BATCH\n#line 1 "{each.path}"\n{each.path.read_text()}' for each in batch)
            )
            joined.flush()
            flags = [f"-iquote{folder}" for folder in {each.path.parent for each in batch}]
            flags.append("-Wno-subobject-linkage")  # GCC takes what follows a #line for a header
            if not (fault := check([*batch[0].arguments, *flags], Path(joined.name))):
                return True
    faults = "".join(check(each.arguments, each.path) for each in batch)
    if fault and not faults:
        first = next((line for line in fault.splitlines() if "error" in line), fault)
        print(f"These pass alone but not together, which costs time: {batch[0].path} and others. {first}", flush=True)
    print(faults, end="", flush=True)
    return not faults


def main() -> int:
    mode, build, *paths = sys.argv[1 : sys.argv.index("--")]
    tool = sys.argv[sys.argv.index("--") + 1 :]
    sources = read_sources(Path(build), paths)
    if mode == "compile":
        find_headers(sources, Path(build), tool)
    check = partial(tidy_check, tool) if mode == "tidy" else compile_check
    batches = form_batches(sources)
    print(f"{len(sources)} sources in {len(batches)} batches", flush=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as workers:
        return 0 if all(list(workers.map(lambda batch: passes(batch, check), batches))) else 1


if __name__ == "__main__":
    sys.exit(main())
