"""Takes a guide's commands and files from its page in docs/, so that a test runs what a reader would type."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from devices import skip_without_gpus_for
from harness import PATIENCE_S, ROOT

NUMBERED_STEPS = r"\d+\. .*"
IMPORT = "python $(which throng-import) "


class Guide:
    """The sections of `page` whose heading matches. Each key of `changes` must occur in them, and is replaced."""

    def __init__(self, page: str, changes: dict[str, object] | None = None, headings: str = NUMBERED_STEPS) -> None:
        sections = re.split(r"^## ", (ROOT / "docs" / page).read_text(), flags=re.MULTILINE)[1:]
        text = "".join(section for section in sections if re.fullmatch(headings, section.partition("\n")[0]))
        # A fenced block that starts with a file's name is that file. An indented line outside such blocks is a command.
        self.files = dict(re.findall(r"^```\w+\n# (\S+)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL))
        prose = re.sub(r"^```.*?^```$", "", text, flags=re.MULTILINE | re.DOTALL)
        self.commands = re.findall(r"^    (\S.*)$", re.sub(r"\\\n +", "", prose), re.MULTILINE)
        assert self.commands, f"{page} has no commands under headings like {headings}"
        for old, new in (changes or {}).items():
            assert any(old in each for each in [*self.commands, *self.files.values()]), f"{page} no longer has {old}"
            self.commands = [command.replace(old, str(new)) for command in self.commands]
            self.files = {name: content.replace(old, str(new)) for name, content in self.files.items()}
        self.outputs: dict[str, str] = {}

    def write_files(self, folder: Path) -> None:
        for name, content in self.files.items():
            (folder / name).write_text(content)

    def follow(self, shell: Callable[[str], subprocess.CompletedProcess[str]]) -> "Guide":
        """Gives `shell` one command at a time, after the earlier lines that set variables."""
        settings = ""
        for command in self.commands:
            if command.startswith(("export ", ". ")):
                settings += f"{command}\n"
                continue
            done = shell(f"set -e\n{settings}{command}")
            assert done.returncode == 0, f"{command}\n{done.stderr}"
            self.outputs[command] = done.stdout + done.stderr
        return self

    def follow_in(self, folder: Path) -> "Guide":
        """On this host, where `python` is the tests' own."""
        for ranks, subcommand in re.findall(r"mpirun -n (\d+) throng (\w+)", "\n".join(self.commands)):
            skip_without_gpus_for(subcommand, int(ranks))
        self.write_files(folder)

        def shell(script: str) -> subprocess.CompletedProcess[str]:
            return subprocess.run(
                ["bash", "-c", f'python() {{ "$TESTS_PYTHON" "$@"; }}\n{script}'],
                cwd=folder,
                env=os.environ | {"TESTS_PYTHON": sys.executable},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=PATIENCE_S,
            )

        return self.follow(shell)

    def import_here(self, folder: Path) -> "Guide":
        """Runs the first command, an import, in this process, which has loaded PyTorch already."""
        sys.path.append(str(ROOT / "import"))
        from throng_import import cli

        self.write_files(folder)
        command = self.commands.pop(0)
        assert command.startswith(IMPORT), command
        with contextlib.chdir(folder):
            assert cli.main(shlex.split(command.removeprefix(IMPORT)), throng=Path(shutil.which("throng"))) == 0
        return self

    def output(self, words: str) -> str:
        """What the one command that holds `words` printed."""
        (found,) = (output for command, output in self.outputs.items() if words in command)
        return found
