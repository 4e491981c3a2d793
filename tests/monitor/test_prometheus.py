from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

from joyride.monitor.prometheus import run_metrics, serving
from joyride.monitor.status import RunStats, Status
from joyride.storage.run_info import run_info
from tests.making import config_for


def test_every_term_is_served_whatever_its_name():
    status = Status("running", "training", 0, 0, 0, 0, 0, None, None, None, 0, 0, "cpu")
    latest = dict.fromkeys(["loss", "replay_loss", "kl", "replay_size", "replay_bytes", "replay_lost"], 1.0)
    families = run_metrics(run_info(config_for("CartPole-v1")), RunStats(status, 0, latest, {}, [], [], 0, 0, 0))
    (terms,) = (family.samples for family in families if family.name == "joyride_loss")
    assert [sample.labels["term"] for sample in terms] == ["loss", "replay_loss"]


def test_a_key_of_info_is_a_label_whatever_its_name():
    status, key = Status("running", "training", 0, 0, 0, 0, 0, None, None, None, 0, 0, "cpu"), 'a "b"\\ é}'
    stats = RunStats(status, 0, {}, {}, [], [], 0, 0, 0, episode_info={key: 0.5})
    with serving("127.0.0.1", 0, lambda: run_metrics(run_info(config_for("CartPole-v1")), stats)) as url:
        families = text_string_to_metric_families(urlopen(url).read().decode())
    ((sample,),) = (family.samples for family in families if family.name == "joyride_episode_info_mean")
    assert (sample.labels, sample.value) == ({"key": key}, 0.5)
