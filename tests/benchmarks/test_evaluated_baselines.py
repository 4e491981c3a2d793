import json

from benchmarks.learning import baselines
from tests.making import config_for


def test_der_is_evaluated_once_after_training():
    config = config_for("freeway", "der")
    steps = range(config.round_steps, config.steps + 1, config.round_steps)
    assert [step for step in steps if config.is_due(config.eval.every_steps, step)] == [100_000]
    assert (config.eval.episodes, config.eval.epsilon, config.env.sticky) == (100, 0.001, 0)


def test_an_evaluated_baseline_reports_its_final_evaluation_and_is_not_done_before(tmp_path, monkeypatch, capsys):
    baseline = next(each for each in baselines.QUEUE if each.name == "der-freeway")
    monkeypatch.setattr(baselines, "RUNS", tmp_path)
    monkeypatch.setattr(baselines, "CURVES", tmp_path)
    (folder := tmp_path / baseline.name).mkdir()

    def write(name, *rows):
        (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))

    earlier = {"agent_steps": 50_000, "mean": 30, "scores": [30]}
    write("status.json", {"agent_steps": 100_000, "state": "interrupted"})
    write("episodes.jsonl", {"agent_steps": 99_000, "score": 5})
    write("evaluations.jsonl", earlier)
    assert not baselines.is_done(baseline, tmp_path)
    write("evaluations.jsonl", earlier, {"agent_steps": 100_000, "mean": 21, "scores": [20, 22]})
    assert baselines.is_done(baseline, tmp_path)

    (tmp_path / f"{baseline.name}.commit").write_text("abc")
    assert not baselines.is_on_record(baseline)
    baselines.write_curves()
    assert baselines.is_on_record(baseline)
    assert baseline.curve_file.read_text().endswith("\n100000,21.0,2\n")
    assert " ".join(capsys.readouterr().out.split()) == "der-freeway 100,000 21.0 van Hasselt et al. der 27.9"
