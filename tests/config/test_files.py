import re

import pytest

from joyride import InputError
from joyride.runtime import request

TOML = "steps = 1e7\n[algo]\nlr = 1e-4\ndueling = true\n"
YAML = "steps: 1e7\nalgo:\n  lr: 1e-4\n  dueling: True\n"
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12))


def resolve(tmp_path, name, content, assignments=None, flags=None):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    flags = {"preset": "dqn"} | (flags or {})
    return request.to_train("pong", tmp_path / "run", [tmp_path / name], assignments or {}, flags).config


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.toml", TOML),
        ("a.TOML", TOML),
        ("a.toml", TOML.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.toml", TOML.encode("utf-16")),
        ("a.toml", 'steps = "10M"\nalgo.lr = 1e-4\n"algo.dueling" = true'),
        ("a.yaml", YAML),
        ("a.yaml", YAML.replace("\n", "\r").encode("utf-16-be")),
        ("a.yml", YAML.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.yml", "---\nsteps: 10_000_000\nalgo.lr: 0.0001\nalgo.dueling: yes\nenv:\nstop_at_score: ~"),
    ],
)
def test_files_work_as_people_save_them(tmp_path, name, content):
    config = resolve(tmp_path, name, content)
    assert (config.steps, config.algo.lr.at(0, 1), config.algo.dueling) == (10_000_000, 0.0001, True)


def test_a_preset_yields_to_the_file_and_the_file_to_flags(tmp_path):
    config = resolve(tmp_path, "a.toml", "seed = 1\n" + TOML, {"algo.dueling": False}, {"seed": 2})
    assert (config.algo.loss, config.algo.lr.at(0, 1), config.algo.dueling, config.seed) == ("squared", 1e-4, False, 2)


BAD_FILES = {
    "toml duplicate": ("a.toml", "[algo]\nlr = 1\nlr = 2\n", "duplicate key (at line 3, column 7): lr = 2"),
    "yaml duplicate": ("a.yaml", "algo:\n  lr: 1\n  lr: 2\n", "duplicate key algo.lr (line 3)"),
    "two spellings": ("a.yaml", "algo.lr: 1\nalgo:\n  lr: 2\n", "duplicate key algo.lr"),
    "unknown key": ("a.toml", "[algo]\ngama = 0.9\n", "unknown key 'algo.gama'; did you mean 'algo.gamma'?"),
    "unknown section": ("a.toml", "[algos]\ngamma = 0.9\n", "unknown section 'algos'; did you mean 'algo'?"),
    "range": ("a.yaml", "env:\n  sticky: 2\n", "env.sticky = '2': should be less than 1"),
    "inactive": ("a.toml", "[algo]\nepochs = 3\n", "algo.epochs would be ignored"),
    "combination": ("a.toml", "[replay]\ncapacity = 3\n", "replay.warmup_steps"),
    "section as value": ("a.yaml", "env: pong\n", "env is a section"),
    "list": ("a.yaml", "- 1\n", "keys and values"),
    "syntax": ("a.yaml", "algo: [\n", "line 2"),
    "python tag": ("a.yaml", "steps: !!python/object/apply:os.getpid []\n", "constructor for the tag"),
    "other tag": ("a.yaml", "env.kwargs.home: !ENV HOME\n", "the tag '!ENV'"),
    "unfit tag": ("a.yaml", "algo.dueling: !!bool maybe\n", "does not fit its tag"),
    "number as key": ("a.yaml", "env.kwargs:\n  bonus: {0: 5}\n", "keys should be text, but one in line 2"),
    "null as key": ("a.yaml", "env.kwargs.bonus: {~: 5}\n", "keys should be text"),
    "list as key": ("a.yaml", "env.kwargs.bonus: {[a, b]: 5}\n", "keys should be text"),
    "grouped digits": ("a.yaml", "net.hidden: 1,024\n", "without commas"),
    "encoding": ("a.toml", b"\n# caf\xe9\n", "line 2 is not UTF-8"),
    "suffix": ("a.ini", "", ".toml, .yaml or .yml"),
    "large": ("a.toml", "#" * 1_000_001, "larger than 1 MB"),
    "toml nesting": ("a.toml", "a = " + "[" * 100_000, "nested too deeply"),
    "toml dots": ("a.toml", "a." * 400_000 + "a = 1", "nested too deeply"),
    "yaml nesting": ("a.yaml", "[" * 100_000, "nested too deeply"),
    "yaml cycle": ("a.yaml", "a: &a [*a]", "nested too deeply"),
    "yaml aliases": ("a.yaml", LAUGHS, "aliases stand for more than"),
    "toml capital": ("a.toml", "[algo]\ndueling = True\n", "line 2, column 11): dueling = True; TOML writes true"),
    "toml pasted": ("a.toml", "\nsteps\N{NO-BREAK SPACE}= 5\n", "it has a no-break space"),
    "yaml pasted": ("a.yaml", "algo:\n\N{NO-BREAK SPACE} lr: 1\n", "line 2 cannot be read; it has a no-break space"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_gets_one_line_that_names_it_and_the_cause(tmp_path, case):
    name, content, message = BAD_FILES[case]
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        resolve(tmp_path, name, content)
    assert str(caught.value).startswith(str(tmp_path / name))
    assert "\n" not in str(caught.value)
