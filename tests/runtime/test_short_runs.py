import subprocess
import sys

import pytest

from benchmarks.peers.sides import config_of


def test_a_short_run_imports_neither_ray_nor_the_compiler(tmp_path):
    program = (
        "import sys, joyride; joyride.train('CartPole-v1', steps=512, run_dir='run', quiet=True);"
        "joyride.resume('run', steps=1024, quiet=True); print({'ray', 'torch._dynamo'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("set()\n", "")


@pytest.mark.parametrize(
    ("env", "settings", "stays"),
    [
        ("CartPole-v1", {}, True),
        ("CartPole-v1", {"steps": "51k"}, False),
        ("CartPole-v1", {"layout.actors": 1}, False),
        ("CartPole-v1", {"layout.evaluators": 1}, False),
        ("CartPole-v1", {"algo.custom_loss": "examples.kl_penalty:loss"}, False),
        ("tests.toys:Counter", {}, False),
        ("pong", {}, False),
    ],
)
def test_only_a_short_run_of_stock_code_stays_in_one_process(env, settings, stays):
    assert config_of(env, "ppo", {"steps": "50k"} | settings).runs_without_ray is stays
