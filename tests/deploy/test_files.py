import os
import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import pytest
import ray
import yaml

from tests.deploy.compose import COMPOSE, SECRETS, resolved
from tests.processes import ROOT, fetch, free_port, wait_until

needs_compose = pytest.mark.skipif(not COMPOSE, reason="needs docker compose")


@needs_compose
@pytest.mark.parametrize("overrides", [(), ("deploy/compose.gpu.yml",)])
def test_compose_accepts_the_files_and_publishes_only_on_loopback(overrides):
    services = resolved(SECRETS, *overrides)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert all("healthcheck" in service for service in services.values())
    mounts = [volume for service in services.values() for volume in service.get("volumes", [])]
    assert all(Path(volume["source"]).exists() for volume in mounts if volume["type"] == "bind")
    assert ("nvidia" in str(services["head"])) == bool(overrides)


@needs_compose
def test_prometheus_and_the_page_see_the_folder_that_the_head_trains_in():
    services = resolved(SECRETS)["services"]
    at = {name: {each["source"]: each["target"] for each in services[name].get("volumes", [])} for name in services}
    config = ROOT / "deploy/prometheus/prometheus.yml"
    (job,) = yaml.safe_load(config.read_text())["scrape_configs"]
    files = Path(at["prometheus"][str(config)]).parent / job["file_sd_configs"][0]["files"][0]
    assert os.path.normpath(files) == f"{at['prometheus']['runs']}/.prometheus/*.json"
    assert job["static_configs"] == [{"targets": [f"{services['head']['hostname']}:9464"]}]
    assert at["dashboard"]["runs"] == at["head"]["runs"]


@needs_compose
def test_the_pages_command_passes_its_health_check_on_the_port_that_is_published(launcher, tmp_path):
    service = resolved(SECRETS)["services"]["dashboard"]
    (published,) = service["ports"]
    assert service["command"][-4:] == ["--host", "0.0.0.0", "--port", published["published"]]
    (tmp_path / "runs").mkdir()
    page = launcher.start(*service["command"][1:-4], "--port", port := free_port())  # here, on loopback
    wait_until(lambda: f":{port}/?token=" in page.stdout, "its address")
    assert fetch(service["healthcheck"]["test"][-1].replace(str(published["target"]), str(port)))


@needs_compose
@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(missing):
    with pytest.raises(subprocess.CalledProcessError) as caught:
        resolved({key: value for key, value in SECRETS.items() if key != missing})
    assert missing in caught.value.stderr


def test_the_ray_job_names_this_ray_and_a_command_that_joyride_takes(launcher, tmp_path):
    _, job = yaml.safe_load_all((ROOT / "deploy/rayjob.yaml").read_text())
    assert job["spec"]["rayClusterSpec"]["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]
    arguments = shlex.split(job["spec"]["entrypoint"].replace("/runs", str(tmp_path)))[1:]
    env = tomllib.loads(launcher.run(*arguments, "--dry-run").stdout)["env"]
    (workers,) = job["spec"]["rayClusterSpec"]["workerGroupSpecs"]
    cpus = int(workers["template"]["spec"]["containers"][0]["resources"]["limits"]["cpu"])
    assert workers["replicas"] * cpus == env["count"] // env["group_size"]


def test_every_pod_of_the_ray_job_has_what_the_restricted_pod_security_level_demands():
    _, job = yaml.safe_load_all((ROOT / "deploy/rayjob.yaml").read_text())
    cluster = job["spec"]["rayClusterSpec"]
    groups = cluster["headGroupSpec"], *cluster["workerGroupSpecs"]
    for pod in (each["spec"] for each in (job["spec"]["submitterPodTemplate"], *(g["template"] for g in groups))):
        assert pod["securityContext"]["runAsNonRoot"]
        assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
        for container in pod["containers"]:
            assert container["securityContext"] == {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
            }


@needs_compose
@pytest.mark.parametrize(("overrides", "device"), [((), "auto"), (("deploy/compose.gpu.yml",), "cuda")])
def test_the_gpu_file_demands_a_gpu_whatever_is_trained(launcher, tmp_path, overrides, device):
    head = resolved(SECRETS | {"TRAIN": "breakout"}, *overrides)["services"]["head"]
    for name, script in {"ray": "", "hostname": "echo 127.0.0.1", "joyride": 'echo "$@"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    env = head["environment"] | {"PATH": f"{tmp_path}:{os.defpath}"}
    arguments = subprocess.check_output([part.replace("$$", "$") for part in head["command"]], env=env, text=True)
    assert f'device = "{device}"' in launcher.run(*arguments.split(), "--dry-run").stdout


@pytest.mark.parametrize("file", ["deploy/train.sbatch", "docs/clusters.md"])
def test_the_sbatch_example_demands_the_gpu_that_it_reserves(file):
    (example,) = re.findall(r"sbatch .*--gres=gpu.*", (ROOT / file).read_text())
    assert "--device cuda" in example


def test_the_image_has_the_compilers_that_torch_compile_calls():
    (packages,) = re.findall(r"apt-get install (.*)", (ROOT / "deploy/Dockerfile").read_text())
    assert {"gcc", "g++", "libc6-dev"} <= set(packages.split())
