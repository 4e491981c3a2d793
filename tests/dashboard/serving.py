"""Made-up run folders, and `joyride dashboard` as a user starts it."""

import http.client
import json
from urllib.parse import parse_qs, urlsplit

from joyride.config import layers
from joyride.core.files import write_atomically
from joyride.storage.migrate import FORMAT_VERSION
from joyride.storage.run_info import run_info, store_info
from tests.making import config_for
from tests.processes import TIMEOUT_SECONDS, wait_until


def append(path, rows):
    with path.open("a") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def saved(folder, scores, settings=None, env="CartPole-v1", preset=None, **status):
    """A run that has logged a score, and a tenth of it as its loss, every 100 steps and 2 seconds."""
    folder.mkdir(parents=True)
    config = config_for(env, preset, settings)
    (folder / "run.json").write_text(json.dumps({"joyride_format": FORMAT_VERSION, "id": "made up"}))
    (folder / "config.toml").write_text(layers.to_toml(config))
    store_info(folder, run_info(config))
    go_on(folder, scores, **status)
    return folder


def go_on(folder, scores, **status):
    log = folder / "metrics.jsonl"
    first = len(log.read_text().splitlines()) + 1 if log.exists() else 1
    rows = [
        {"agent_steps": 100 * n, "seconds": 2 * n, "score_last20": score, "loss": score / 10}
        for n, score in enumerate(scores, first)
    ]
    append(log, rows)
    status = rows[-1] | {"state": "finished", "health": []} | status
    write_atomically(folder / "status.json", json.dumps(status).encode())  # as a run does, since the server is reading


class Dashboard:
    def __init__(self, launcher, *arguments, port=0, env=None):
        ports = [] if port is None else ["--port", port]
        self.command = launcher.start("dashboard", *arguments, *ports, prefix=[], env=env)
        wait_until(lambda: "\n" in self.command.stdout or self.command.process.poll() is not None, "the address")
        assert self.command.stdout, self.command.stderr
        self.address = self.command.stdout.splitlines()[0]
        self.port = urlsplit(self.address).port
        self.origin = f"http://127.0.0.1:{self.port}"
        (self.token,) = parse_qs(urlsplit(self.address).query)["token"]

    def ask(self, path, method="GET", **headers):
        """The answer, with its `body`. The path goes as it is."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_SECONDS)
        connection.request(method, path, headers=headers)
        answer = connection.getresponse()
        answer.body = answer.read()
        connection.close()
        return answer

    def json(self, path):
        answer = self.ask(path)
        assert answer.status == 200, answer.body
        return json.loads(answer.body)
