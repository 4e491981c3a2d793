"""Runs the manual's examples as a newcomer would: from a wheel, in a folder outside the checkout."""

import os
import re
import shlex
import shutil
import subprocess
from typing import NamedTuple

import pytest

from tests.installing import copy_of_the_source, install
from tests.processes import ROOT

PAGES = [
    "README.md",
    *(f"docs/{name}.md" for name in ("getting-started", "training", "monitoring", "not-learning", "environments")),
    *(f"docs/{name}.md" for name in ("algorithms", "models", "sweeps", "extending", "reference")),
]
# The blocks that the reader is told to save, by a line of each.
FILES = {
    "# mine.toml": "mine.toml",
    "class Corridor(": "corridor.py",
    "import envpool": "pool.py",
    "def loss(batch, weight": "my_loss.py",
    "def encoder(": "my_encoder.py",
    "class Imitating(": "imitating.py",
    "class Counts(": "my_bonus.py",
    "class TinyDQN(": "tiny_dqn.py",
}
FRAGMENTS = ("next_values = ", "context.keep(", "state = program.initial_state")
# Synopses, and commands that need a GPU or another terminal. Other tests have those.
NOT_ALONE = re.compile(r"\bENV\b|\bDIR|\[NAME|\[WORD|\[--|--device cuda|joyride (dashboard|stop) ?|&$")
IMPORTS = "import joyride, numpy, onnxruntime, torch, torch.nn.utils.prune\n"
FIRST_RUN = "joyride train CartPole-v1 --steps 10k --actors 0 --run-dir runs/first"
WEIGHTS = "import my_encoder, torch; torch.save(my_encoder.encoder((4,)).state_dict(), 'weights.pt')"
# What a page takes from another, or leaves to the reader.
PREPARED = {
    "README.md": ["joyride train pong --config examples/pong.toml --steps 256"],
    "docs/monitoring.md": ["mkdir runs"],
    "docs/algorithms.md": ["echo 'from corridor import Corridor as make' > my_env.py"],
    "docs/models.md": [FIRST_RUN, f'python -c "{WEIGHTS}"'],
}
# The examples that stand in a sentence.
IN_THE_TEXT = {
    "docs/environments.md": ["joyride train pool:make"],
    "docs/extending.md": ["joyride train CartPole-v1 --set net.encoder=my_encoder:encoder"],
}


class Block(NamedTuple):
    language: str
    text: str

    @property
    def file(self):
        return next((name for line, name in FILES.items() if line in self.text), None)

    @property
    def commands(self):
        lines = self.text.replace("\\\n", " ").splitlines()
        if self.language == "console":
            lines = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
        return [line for line in lines if line.startswith(("joyride ", "python -m ")) and not NOT_ALONE.search(line)]


def blocks_of(page):
    return [Block(*found) for found in re.findall(r"^```(\w*)\n(.*?)^```$", (ROOT / page).read_text(), re.M | re.S)]


def shortened(command):
    """Without its comment, and with a small budget in place of one that takes minutes."""
    words = shlex.split(command, comments=True)
    is_short = re.search(r"--steps [12]?\dk|--stop-after-seconds", command) and "freeway" not in words
    return shlex.join(words + ["--steps", "256"] * (words[1] == "train" and not is_short))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    source = copy_of_the_source(folder / "source")
    install(source, folder / "site")
    shutil.rmtree(source)
    return folder / "site"


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_a_pages_examples_run_in_their_order(page, site, tmp_path):
    for block in (block for each in PAGES for block in blocks_of(each) if block.file):
        (tmp_path / block.file).write_text(block.text)
    for folder in ("examples", "benchmarks/configs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    blocks = [block for block in blocks_of(page) if not (block.file or block.text.startswith(FRAGMENTS))]
    commands = [command for block in blocks for command in block.commands] + IN_THE_TEXT.get(page, [])
    commands = list(map(shortened, commands))
    if program := "".join(block.text for block in blocks if block.language == "python"):
        (tmp_path / "page.py").write_text(IMPORTS + program)
        commands.append("python page.py")
    assert commands

    variables = os.environ | {"PYTHONPATH": str(site), "PATH": f"{site}/bin{os.pathsep}{os.environ['PATH']}"}
    for command in PREPARED.get(page, []) + commands:
        ended = subprocess.run(command, shell=True, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert ended.returncode == 0, f"{command}\n{ended.stdout[-2000:]}{ended.stderr[-2000:]}"
        assert "Traceback" not in ended.stderr, f"{command}\n{ended.stderr[-2000:]}"


def test_each_block_that_is_saved_or_left_out_is_still_in_the_manual():
    blocks = [block for page in PAGES for block in blocks_of(page)]
    assert sorted(block.file for block in blocks if block.file) == sorted(FILES.values())
    assert sum(block.text.startswith(FRAGMENTS) for block in blocks) == len(FRAGMENTS)
