"""A real Prometheus and promtool, which `make tools` fetches."""

import contextlib
import dataclasses
import json
import re
import socket
import subprocess
import urllib.parse

import psutil
import pytest
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard

import joyride
from joyride.monitor.prometheus import run_metrics, serving
from joyride.monitor.status import RunStats, Verdict
from joyride.storage.run_info import run_info
from tests.making import QUIET, SMALL_Q, as_flags, config_for, train
from tests.monitor.test_published import status_at
from tests.processes import ROOT, fetch, free_port, metric, wait_until

RULES = ROOT / "deploy/prometheus/alerts.yml"
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/joyride.json").read_text())


def promtool(*arguments, text=None):
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@contextlib.contextmanager
def prometheus(folder, *target_ports):
    """With the shipped configuration, but for its static targets and intervals. Gives a function that runs a query."""
    config, port = yaml.safe_load((RULES.parent / "prometheus.yml").read_text()), free_port()
    config |= {"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}, "rule_files": [str(RULES)]}
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{each}" for each in target_ports]}]
    (folder := folder / "deploy/prometheus").mkdir(parents=True)
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))

    def query(expression):
        with contextlib.suppress(OSError):
            url = f"http://127.0.0.1:{port}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
            return [float(series["value"][1]) for series in json.loads(fetch(url))["data"]["result"]]

    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"]
    with subprocess.Popen([*command, f"--web.listen-address=127.0.0.1:{port}"], cwd=folder) as server:
        try:
            yield query
        finally:
            server.kill()


def test_the_configuration_and_the_rules_pass_promtool_and_their_unit_tests():
    promtool("check", "config", RULES.parent / "prometheus.yml")
    promtool("test", "rules", ROOT / "tests/deploy/alerts_test.yml")


def test_every_query_of_the_dashboard_gets_data_from_a_real_run_and_a_missing_shard_shows(tmp_path, launcher):
    run_port, server_port = free_port(), free_port()
    server = launcher.start("replay-server", "--port", 0, "--metrics-port", server_port)
    address = wait_until(lambda: server.stdout.split()[4:], "the server")[0]
    given = QUIET | SMALL_Q | {"layout.replay_servers": address, "eval.every_steps": 500, "eval.episodes": 1}
    flags = "--preset", "rainbow", "--actors", 0, "--metrics-port", run_port, "--run-dir", tmp_path / "runs/cart"
    run = launcher.start("train", "CartPole-v1", *flags, *as_flags(given))
    # Only hours of Atari would reach the published curves, so that run is a status and no more.
    status = dataclasses.replace(status_at(2_000_000, 1.7), health=[Verdict("below_published", "")])
    behind = run_info(config_for("breakout", "ppo")), RunStats(status, 0, {}, {}, [], [], 0, 0, 0)
    with (
        serving("127.0.0.1", atari_port := free_port(), lambda: run_metrics(*behind), {"run": "atari"}),
        prometheus(tmp_path, server_port, atari_port) as query,
    ):
        run.wait_for(lambda status: status["best_eval_score"] and status["updates"])
        wait_until(lambda: query("rate(joyride_updates_total[1m]) > 0 and joyride_best_evaluation_score"), "scrapes")
        queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
        assert len(queries) > 20
        wait_until(lambda: query('ALERTS{alertname="JoyrideFarBelowPublished",run="atari"}') == [1], "the alert")
        ours = [text.replace("$run", "atari" if re.search("published|health", text) else "cart") for text in queries]
        others = [text.replace("$run", "another") for text in queries]
        for text in ours:  # each is waited for, since a scrape that is late leaves a gap
            wait_until(lambda text=text: any(value == value for value in query(text)), text)
        assert [text for text in others if query(text) != []] == []
        sampled = 'joyride_replay_server_call_duration_seconds_count{method="sample",status="OK"} > 0'
        for text in [*re.findall(r"joyride_\w+", RULES.read_text()), sampled]:
            wait_until(lambda text=text: query(text), text)
        wait_until(lambda: query("joyride_replay_ratio") == [pytest.approx(32 / 16, rel=0.2)], "the replay ratio")

        documented = (ROOT / "docs/monitoring.md").read_text()
        for port in (run_port, server_port, atari_port):
            page = fetch(f"http://127.0.0.1:{port}/metrics")
            promtool("check", "metrics", text=page)
            assert ('joyride_device_info{device="cpu",run=' in page) == (port != server_port)
            names = re.findall(r"# TYPE joyride_(\w+)(?<!_created) ", page)
            assert [name for name in names if f"`{name}`" not in documented] == []
        sockets = [each for process in run.family() + server.family() for each in process.net_connections()]
        listening = {each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == psutil.CONN_LISTEN}
        assert listening == {"127.0.0.1"}

        server.process.kill()
        wait_until(lambda: query('ALERTS{alertname="JoyrideShardMissing"}'), "the alert")
        run.wait_for(lambda status: metric(run_port, "joyride_agent_steps_total") == [status["agent_steps"]])


@pytest.mark.slow
def test_prometheus_finds_every_run_of_a_sweep_by_name(tmp_path, launcher):
    flags = "--seeds", "1,2", "--jobs", 2, "--steps", "1B", "--metrics-port", 0, "--out", "runs/rates"
    sweep = launcher.start("sweep", "CartPole-v1", *flags)
    with prometheus(tmp_path) as query:
        for seed in (1, 2):
            run = f'{{sweep="rates",run="CartPole-v1-ppo-vector-seed{seed}"}}'
            text = f"joyride_progress_steps{run} > 0 and process_resident_memory_bytes"
            wait_until(lambda text=text: query(text), text)
        joyride.stop(tmp_path / "runs/rates")
        wait_until(lambda: query("up") == [], "the targets to go")
    sweep.finish(0)


def test_the_dashboard_asks_its_questions_in_order_of_the_data_source_that_is_provisioned():
    rows = [panel["title"] for panel in DASHBOARD["panels"] if panel["type"] == "row"]
    assert rows == ["Is it learning?", "How fast?", "What is the bottleneck?", "Is anything broken?"]
    sources = yaml.safe_load((ROOT / "deploy/grafana/provisioning/datasources/prometheus.yml").read_text())
    used = {panel["datasource"]["uid"] for panel in DASHBOARD["panels"] if "targets" in panel}
    assert used == {source["uid"] for source in sources["datasources"]}


def leaves(tree, path=()):
    if not isinstance(tree, dict | list):
        return {(*path, tree)}
    items = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {leaf for key, value in items for leaf in leaves(value, (*path, key))}


def test_grafanas_own_types_know_every_field_of_the_dashboard():
    """They drop what they do not know."""
    register_default_plugins()
    read = json.loads(JSONEncoder().encode(Dashboard.from_json(DASHBOARD)))
    assert leaves(DASHBOARD) - leaves(read) == set()


def test_a_port_in_use_is_refused_before_anything_is_written(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(joyride.InputError, match="already in use"):
        train(tmp_path / "run", "CartPole-v1", metrics_port=taken.getsockname()[1])
    assert not (tmp_path / "run").exists()
