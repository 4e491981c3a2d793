import pytest

from joyride.config.presets import presets
from tests.oracles import same_weights
from tests.oracles.same_weights_cases import CASES, variant


def test_every_preset_has_a_case():
    assert presets().keys() == {case["preset"] for name, case in CASES.items() if name.startswith("preset-")}


@pytest.mark.slow
def test_differences_and_cases_that_cannot_run_are_reported(tmp_path, capsys):
    base = CASES["dqn"]
    cases = [base, base, variant(base, {"algo.lr": 0.002}), variant(base, {"algo.unknown": 1}), base | {"steps": 1}]
    first, again, other, refused, untrained = same_weights.run_cases(cases, tmp_path)

    def reported(old, new, **options):
        status = same_weights.report(["case"], [old], [new], **options)
        return f"{status} {' '.join(capsys.readouterr().out.split())}"

    fewer_logs = first | {"logs": {key: value for key, value in first["logs"].items() if key != "metrics.loss"}}
    assert reported(first, again).startswith("0 case same")
    assert reported(first, other).startswith("1 case DIFFERENT weights")
    assert reported(first, fewer_logs).startswith("1 case DIFFERENT metrics.loss")
    assert reported(fewer_logs, first).startswith("0 case same")
    logging = {loss: first | {"logs": {"metrics.loss": f"[null, {loss}]"}} for loss in (1.0, 1.0000001, 1.001)}
    assert reported(logging[1.0], logging[1.001]).startswith("1 case DIFFERENT metrics.loss")
    assert "logs differ in rounding 1 same" in reported(logging[1.0], logging[1.0000001])
    assert reported(refused, first).startswith("0 case old cannot run InputError")
    assert reported(refused, first, needs_old=True).startswith("1 case old cannot run")
    assert reported(first, untrained).startswith("1 case NEW CANNOT RUN ValueError: the run made no update")
