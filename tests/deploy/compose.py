import json
import os
import shutil
import subprocess

from tests.processes import ROOT

SECRETS = {"RAY_AUTH_TOKEN": "a" * 64, "GRAFANA_PASSWORD": "b"}


def _command():
    has_plugin = (
        shutil.which("docker") and subprocess.run(["docker", "compose", "version"], capture_output=True).returncode == 0
    )
    return ["docker", "compose"] if has_plugin else shutil.which("docker-compose") and ["docker-compose"]


COMPOSE = _command()


def resolved(variables, *overrides):
    """What `docker compose config` makes of the files."""
    files = [part for file in ("docker-compose.yml", *overrides) for part in ("-f", ROOT / file)]
    env = {key: value for key, value in os.environ.items() if key not in SECRETS} | variables
    command = [*COMPOSE, "--env-file", os.devnull, *files, "config", "--format", "json"]
    return json.loads(subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout)
