import shutil
import signal
import socket
from pathlib import Path

import pytest

from joyride import InputError
from joyride.dashboard import server
from tests.dashboard.serving import Dashboard, saved
from tests.processes import ROOT, free_port


def test_on_loopback_looking_is_free_and_acting_needs_the_token(tmp_path, launcher):
    saved(tmp_path / "runs/a", [1, 2])
    (tmp_path / "private.txt").write_text("private")
    dashboard = Dashboard(launcher)
    assert dashboard.address == f"{dashboard.origin}/?token={dashboard.token}"
    listing = dashboard.json("/api/runs")
    assert (listing["may_act"], dashboard.json(f"/api/runs?token={dashboard.token}")["may_act"]) == (False, True)

    for host in ("localhost:9999", "127.0.0.1:1", "[::1]:2", "LOCALHOST"):  # as through a tunnel
        assert dashboard.ask("/api/runs", Host=host, Origin=f"http://{host}").status == 200
    for host in ("other.test", "localhost.other.test", "other.test@localhost", "localhost/x", "192.0.2.1", "[", ""):
        assert [dashboard.ask(path, Host=host).status for path in ("/", "/api/runs")] == [403, 403]

    stop = f"/api/stop?id={listing['runs'][0]['id']}"
    bearer = {"Authorization": f"Bearer {dashboard.token}"}
    for origin in ("http://other.test", "null", "http://127.0.0.1:1"):
        assert dashboard.ask("/api/runs", Origin=origin).status == 403
        assert dashboard.ask(stop, "POST", Origin=origin, **bearer).status == 403
    for wrong in ({}, {"Authorization": "Bearer "}, {"Authorization": "Bearer é"}):
        assert dashboard.ask(stop, "POST", **wrong).status == 401
    assert dashboard.ask(stop, **bearer).status == 405
    assert dashboard.ask(stop, "POST", **bearer).body == b"It is not running."

    for path in ("/private.txt", "/runs/a/config.toml", "/static/../guard.py", "/static/%2e%2e/guard.py"):
        assert dashboard.ask(path).status == 404
    for path in ("/api/clip?id=../private.txt", "/api/curves?runs=a&smooth=0", "/api/curves?runs=a&end=nan"):
        assert dashboard.ask(path).status == 400
    headers = dashboard.ask(f"/?token={dashboard.token}").headers
    assert headers["Referrer-Policy"] == "no-referrer"
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert "unsafe" not in headers["Content-Security-Policy"]
    assert "libtorch" not in Path(f"/proc/{dashboard.command.process.pid}/maps").read_text()

    dashboard.command.process.send_signal(signal.SIGINT)
    dashboard.command.finish(130)
    assert dashboard.command.stdout == f"{dashboard.address}\n"
    assert dashboard.token not in dashboard.command.stderr
    assert "Traceback" not in dashboard.command.stderr


def test_beyond_loopback_looking_needs_the_token_too(tmp_path, launcher):
    saved(tmp_path / "runs/a", [1, 2])
    dashboard = Dashboard(launcher, "--host", "0.0.0.0")
    paths = ["/?", "/api/runs?", "/api/run?id=a&", "/api/curves?runs=a&"]
    assert [dashboard.ask(path).status for path in paths] == [403, 401, 401, 401]
    assert [dashboard.ask(f"{path}token={dashboard.token}").status for path in paths] == [200] * 4
    hosts = {"192.0.2.1:8470": 200, socket.gethostname(): 200, "other.test": 403}
    assert {host: dashboard.ask(f"/api/runs?token={dashboard.token}", Host=host).status for host in hosts} == hosts


def test_every_released_folder_opens_and_none_of_its_code_is_imported(tmp_path, launcher):
    shutil.copytree(ROOT / "tests/runtime/released", tmp_path / "runs")
    own = saved(tmp_path / "runs/own", [1, 2], env="pong", preset="ppo")
    config = (own / "config.toml").read_text().replace('name = "ppo"', 'name = "mine:Algorithm"')
    (own / "config.toml").write_text(config)
    (own / "info.json").unlink()
    (tmp_path / "mine.py").write_text("open('imported', 'w')")
    dashboard = Dashboard(launcher)
    runs = dashboard.json("/api/runs")["runs"]
    assert len(runs) == len(list(tmp_path.glob("runs/**/run.json"))) > 20
    for run in runs:
        assert run["state"] in ("finished", "interrupted"), run
        assert dashboard.json(f"/api/run?id={run['id']}")["config"]["env.id"] == run["env"]
        assert dashboard.json(f"/api/curves?runs={run['id']}&metric=updates")["series"] or run["name"] == "own"
        dashboard.json(f"/api/curves?runs={run['id']}")
    assert not (tmp_path / "imported").exists()


def test_a_taken_port_is_an_error_only_if_it_was_asked_for(monkeypatch):
    port = free_port()
    monkeypatch.setattr(server, "DEFAULT_PORT", port)
    with server._listen("127.0.0.1", None) as first, server._listen("127.0.0.1", None) as second:
        assert first.getsockname()[1] == port != second.getsockname()[1]
        with pytest.raises(InputError, match=f"port {port} is in use"):
            server.serve([Path("runs")], "127.0.0.1", port)


def test_a_file_for_a_folder_and_an_empty_host_are_refused():
    with pytest.raises(InputError, match=r"README\.md is not a folder"):
        server.serve([ROOT / "README.md"], "127.0.0.1", 0)
    with pytest.raises(InputError, match="--host is empty"):
        server.serve([Path("runs")], "", 0)
