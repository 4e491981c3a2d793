from joyride.monitor.prometheus import run_metrics
from joyride.monitor.status import RunStats, Status
from joyride.runtime.run_info import run_info
from tests.making import config_for


def test_every_term_is_served_whatever_its_name():
    status = Status("running", "training", 0, 0, 0, 0, 0, None, None, None, 0, 0, "cpu")
    latest = dict.fromkeys(["loss", "replay_loss", "kl", "replay_size", "replay_bytes", "replay_lost"], 1.0)
    families = run_metrics(run_info(config_for("CartPole-v1")), RunStats(status, 0, latest, {}, [], [], 0, 0, 0))
    (terms,) = (family.samples for family in families if family.name == "joyride_loss")
    assert [sample.labels["term"] for sample in terms] == ["loss", "replay_loss"]
