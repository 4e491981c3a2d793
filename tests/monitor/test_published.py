import itertools
from dataclasses import replace

import numpy as np
import pytest
from ale_py import roms

from joyride.core.reference_scores import ATARI5, reference_scores
from joyride.monitor.display import Display
from joyride.monitor.prometheus import run_metrics
from joyride.monitor.published import PublishedRange, all_curves, curves_for, family_of
from joyride.monitor.status import RunStats, Status
from joyride.reports.published_comparison import matches, warnings_for
from joyride.storage.run_info import run_info
from tests.making import config_for
from tests.reports.test_report import compared, saved


def info_for(env, preset, given=None):
    return run_info(config_for(env, preset, given))


def status_at(steps, score, seconds=0):
    return Status("running", "training", steps, 4 * steps, 0, seconds, 0, score, None, None, 0, 0, "cpu")


def test_the_range_spans_the_sources_and_is_interpolated_but_never_extended():
    published = PublishedRange.of(info_for("breakout", "ppo"))
    assert published.at(2_000_000) == (2_000_000, 46.8, 58.3)
    assert published.at(1_500_000) == pytest.approx((1_500_000, (22 + 46.8) / 2, (25.6 + 58.3) / 2))
    assert (published.at(0).steps, published.at(10_000_384).steps, published.at(11_000_000)) == (10**5, 10**7, None)
    assert PublishedRange.of(info_for("ALE/Pong-v5", "dqn")).at(2_000_000) == (2_000_000, -9.3, 6.0)  # of its seeds


def test_evaluation_scores_are_given_for_the_step_of_an_evaluation():
    assert PublishedRange.of(info_for("freeway", "der")).at(5000) == (100_000, 27.9, 27.9)
    assert PublishedRange.of(info_for("breakout", "btr")).at(2_900_000) == (2_000_000, 280.7, 280.7)


@pytest.mark.parametrize(
    ("env", "preset", "given", "expected"),
    [
        ("pong", "ppo", {"seed": 7, "env.group_size": 8, "eval.every_steps": 0, "env.mode": 0}, "alert"),
        ("pong", "dqn", {"steps": "3M"}, "alert"),  # none of its schedules spans the budget
        ("ALE/Pong-v5", "iqn", {}, "alert"),
        ("pong", "ppo", {"steps": "3M"}, "range"),
        ("pong", "ppo", {"algo.lr": 1e-3}, "range"),
        ("ms_pacman", "ppo", {}, "range"),  # one published seed
        ("pong", "btr", {}, "range"),
        ("pong", "btr", {"eval.epsilon": 0.1}, None),
        ("pong", "der", {"eval.every_steps": 0}, None),
        ("ALE/Pong-v5", "ppo", {}, None),
        ("pong", "iqn", {}, None),
        ("pong", "ppo", {"env.sticky": 0.1}, None),
        ("pong", "ppo", {"env.difficulty": 1}, None),
        ("pong", "ppo", {"env.frame_skip": 2}, None),
        ("pong", "ppo", {"env.max_episode_frames": 1000}, None),
        ("pong", "ppo", {"init_from": "model.safetensors"}, None),
        ("pong", "ppo", {"algo.name": "a2c"}, None),
        ("pong", "ppo-fast", {}, None),
        ("ALE/Freeway-v5", "rainbow", {}, "alert"),
        ("ALE/NameThisGame-v5", "dqn", {}, "alert"),
        ("ALE/Solaris-v5", "qr-dqn", {}, "range"),  # the published runs only fall
        ("ALE/Pooyan-v5", "iqn", {}, "range"),  # no random score is known
        ("alien", "rainbow", {}, "range"),  # only a final score
        ("ALE/Pong-v5", "rainbow-chainerrl", {}, None),
        ("boxing", "ppo", {}, None),
        ("CartPole-v1", "ppo", {}, None),
    ],
)
def test_which_runs_get_a_range_and_which_an_alert(env, preset, given, expected):
    published = PublishedRange.of(info_for(env, preset, given))
    assert (published and ("range" if published.alert_score(3_000_000) is None else "alert")) == expected


@pytest.mark.parametrize("preset", ["ppo", "a2c", "dqn"])
def test_no_published_run_sets_off_the_alert_against_another_and_random_play_does(preset):
    info, checked = info_for("pong", preset), 0
    for game, (random, _) in reference_scores().items():
        curves = curves_for(replace(info, env=info.env.model_copy(update={"id": game})))
        for reference, other in itertools.permutations(curves, 2):
            published = PublishedRange([replace(reference, seeds=5)], [], 0, family_of(info))
            limits = {steps: published.alert_score(steps) for steps in range(0, 10_000_001, 100_000)}
            limits = {steps: limit for steps, limit in limits.items() if limit is not None}
            assert all(random < limit <= np.interp(steps, other.steps, other.lowest) for steps, limit in limits.items())
            checked += bool(limits)
    assert checked >= 12


def test_every_curve_is_of_a_known_game_rises_in_steps_and_is_drawn_for_some_run():
    runs = [(preset, {}) for preset in ("ppo", "a2c", "dqn", "qr-dqn", "iqn", "rainbow", "btr", "der")]
    runs.append(("dqn", {"algo.distributional": True}))
    infos = [info_for("pong", preset, given) for preset, given in runs]
    infos += [replace(info, settings=info.settings | {"net.encoder": "resnet"}) for info in infos]
    infos += [replace(info, env=info.env.model_copy(update={"sticky": 0.25})) for info in infos]
    infos.append(info_for("alien", "rainbow"))
    assert {curve.name for info in infos for curve in curves_for(info)} == {curve.name for curve in all_curves()}
    for curve in all_curves():
        assert (curve.game in roms.get_all_rom_ids(), (np.diff(curve.steps) > 0).all()) == (True, True)
        assert ((curve.lowest <= curve.mean) & (curve.mean <= curve.highest)).all()


@pytest.mark.parametrize("preset", ["dqn", "rainbow", "qr-dqn", "iqn"])
def test_every_game_of_atari5_has_a_curve_to_50m_steps(preset):
    for game in ATARI5:
        assert [curve.steps[-1] for curve in curves_for(info_for(game, preset, {"env.sticky": 0.25}))] == [50e6]


def test_a_final_score_is_drawn_beside_the_curves_with_other_sticky_actions():
    found = {curve.name: curve.mean[-1] for curve in curves_for(info_for("gopher", "rainbow"))}
    assert (found.keys(), found["CleanRL rainbow"]) == ({"Dopamine rainbow-lite", "CleanRL rainbow"}, 8111.1)


def test_the_display_shows_the_range_and_names_its_sources_once(capsys):
    display = Display(info_for("breakout", "ppo"), quiet=False)
    for _ in range(2):
        display.show(status_at(2_000_000, 2))
    out = capsys.readouterr().out
    assert out.count("published scores: RL Zoo ppo (1 seed), Baselines ppo (6 seeds)\n") == 1
    assert "published 46.8 to 58.3" in out

    Display(info_for("breakout", "ppo", {"algo.clip": 0.3}), quiet=False).show(status_at(0, None))
    out = capsys.readouterr().out
    assert "differs from its preset in algo.clip, so it gets no alert" in out
    assert "published 4.2 at 100,000 steps, with other settings" in out


def test_the_range_and_the_alerts_score_are_exported():
    stats = RunStats(status_at(2_000_000, 2), 0, {}, {}, [], [], 0, 0, 0)
    families = run_metrics(info_for("breakout", "ppo"), stats)
    samples = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert {key: value for key, value in samples.items() if "published" in key[0]} == {
        ("joyride_published_score", "low", "training"): 46.8,
        ("joyride_published_score", "high", "training"): 58.3,
        ("joyride_published_steps",): 2_000_000,
        ("joyride_published_alert_score",): pytest.approx((1.7 + 22) / 2),  # random play, and the low end at 1M
    }


def test_a_report_says_where_the_protocol_differs(tmp_path):
    saved(tmp_path / "a", [1] * 1200 + [9] * 100, {"steps": "1M", "algo.clip": 0.3})
    saved(tmp_path / "b", [1], preset="iqn")
    saved(tmp_path / "c", [1], preset="der")
    saved(tmp_path / "d", [1], preset="pqn")
    saved(tmp_path / "e", [1], preset="a2c")
    comparison = compared(tmp_path)
    found = {match.label: match for match in matches(comparison, "training")}
    assert found["RL Zoo a2c"].remarks == ""
    assert found["RL Zoo ppo"].latest == (100_000, 1, -20)
    assert "Schedules span 1,000,000 steps here" in found["RL Zoo ppo"].remarks
    assert "Changed from the preset: algo.clip." in found["RL Zoo ppo"].remarks
    assert found["Dopamine iqn (sticky)"].differences == [
        "Sticky actions are 0.25 there, and 0 here.",
        "Life loss cuts the bootstrap only here.",
        "Episodes start with no-ops only here.",
    ]
    assert "use --score evaluation" in found["van Hasselt et al. der (evaluation)"].remarks
    lacking, differing = warnings_for(comparison, list(found.values()))
    assert (lacking, "for der, iqn, ppo:" in differing) == ("No published curve matches pqn on pong.", True)
