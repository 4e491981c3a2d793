from pathlib import Path

from pydantic import Field

from joyride.algorithms.ppo import PPO
from joyride.config import layers, reference
from joyride.core.schedules import Schedule

PAGE = Path(__file__).parents[2] / "docs" / "settings.md"


class Mine(PPO):
    patience: int = 2000
    """Rounds to wait,
    at most."""
    depth: float = Field(0.5, description="How deep to look.")
    bare: bool = True
    epochs: int = 9
    noise: Schedule = Schedule(start=1, end=0.5, over_steps=3000)


def test_every_setting_has_a_description():
    described = {setting.key for setting in reference.settings() if setting.meaning}
    assert described == set(layers.built_in_keys())
    assert [setting.key for setting in reference.settings() if not setting.meaning.endswith(".")] == []


def test_the_page_is_up_to_date():
    assert PAGE.read_text("utf-8") == reference.page(), "run: python -m joyride.config.reference > docs/settings.md"


def test_a_key_of_several_algorithms_has_the_default_of_each():
    found = {each.topic: each.default for each in reference.search("algo.target_tau")}
    assert found == {"DQN, QR-DQN, IQN and R2D2": "1", "SAC": "0.005"}


def test_an_algorithm_of_ones_own_lists_its_settings():
    found = {each.key: (each.default, each.meaning) for each in reference.search("tests.config.test_reference:Mine")}
    assert found["algo.patience"] == ("2,000", "Rounds to wait, at most.")
    assert found["algo.depth"] == ("0.5", "How deep to look.")
    assert found["algo.bare"] == ("on", "")
    assert found["algo.epochs"] == ("9", "The number of passes over a round.")
    assert found["algo.noise"] == ("1 to 0.5 over 3,000 steps", "")
    assert "algo.clip" in found
    assert "algo.gamma" not in found
