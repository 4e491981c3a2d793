"""deploy/train.sbatch under a real Slurm of two nodes."""

import contextlib
import json
import shutil

import pytest

from benchmarks.cluster import hosts
from tests.making import QUIET, SMALL_Q, as_flags, train
from tests.processes import ROOT, wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (hosts.POSSIBLE and shutil.which("slurmctld")), reason="needs root, ip, slurm-wlm"),
]

GIVEN = QUIET | SMALL_Q | {"env.count": 2, "env.group_size": 1, "replay.beta": 0.5}
SLURM = """
ClusterName=test
SlurmctldHost=first
SlurmUser=root
AuthType=auth/none
CredType=cred/none
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/controller.pid
SlurmdSpoolDir={folder}/%n/spool
SlurmdPidFile={folder}/%n/pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
SlurmctldParameters=preempt_send_user_signal
NodeName=first,second CPUs=1
PartitionName=low Nodes=ALL Default=YES PriorityTier=1 GraceTime=120
PartitionName=high Nodes=ALL PriorityTier=2
"""


def test_a_preempted_job_saves_requeues_and_resumes_and_a_cancelled_one_stays_cancelled(tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "slurm.conf").write_text(SLURM.format(folder=tmp_path))
    (tmp_path / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1")  # none is used, but looking for one would fail
    env, run_dir = {"SLURM_CONF": str(tmp_path / "slurm.conf")}, tmp_path / "run"

    def slurm(*command):
        return network.run("first", [str(part) for part in command], env)

    def status_when(condition):
        def met():
            assert "FAILED" not in slurm("scontrol", "show", "job", job), (tmp_path / "job.log").read_text()
            with contextlib.suppress(FileNotFoundError):
                status = json.loads((run_dir / "status.json").read_text())
                return condition(status) and status

        return wait_until(met, "the run's status", pause=1)

    def trains_on_both(status):
        return {each["host"] for each in status["processes"] if each["role"] == "actor"} == {"first", "second"}

    with hosts.Hosts(tmp_path, ["first", "second"]) as network:
        network.start("first", ["slurmctld", "-D"], env)
        for name in ("first", "second"):
            (tmp_path / name / "spool").mkdir()
            network.start(name, ["slurmd", "-D"], env)
        wait_until(lambda: slurm("sinfo", "-hp", "low", "-o", "%t %D").split() == ["idle", "2"], "the nodes", pause=1)
        options = "--parsable", "--nodes=2", "--cpus-per-task=1", f"--output={tmp_path}/job.log"
        flags = "CartPole-v1", "--preset", "rainbow", "--run-dir", run_dir, *as_flags(GIVEN)
        job = int(slurm("sbatch", *options, ROOT / "deploy/train.sbatch", *flags))
        status_when(lambda status: trains_on_both(status) and status["updates"])

        slurm("sbatch", "--partition=high", "--nodes=2", "--output=/dev/null", "--wrap=true")
        stopped = status_when(lambda status: status["state"] == "interrupted")
        wait_until(lambda: "JobState=PENDING" in slurm("scontrol", "show", "job", job), "the requeue", pause=1)
        slurm("scontrol", "update", f"JobId={job}", "StartTime=now")  # Slurm would hold it back for two minutes
        status_when(lambda s: s["resumed_at_steps"] == stopped["agent_steps"] < s["agent_steps"] - 500)

        slurm("scancel", "--batch", "--signal=USR1", job)  # as before the time limit
        status = status_when(lambda status: status["state"] == "interrupted")
        wait_until(lambda: "JobState=PENDING" in slurm("scontrol", "show", "job", job), "the requeue", pause=1)
        slurm("scontrol", "update", f"JobId={job}", "StartTime=now")
        status_when(lambda status: status["state"] == "running")
        slurm("scancel", job)
        wait_until(lambda: "JobState=CANCELLED" in slurm("scontrol", "show", "job", job), "the end", pause=1)

    assert status["replay_lost"] == 0
    alone = train(tmp_path / "alone", "CartPole-v1", "rainbow", GIVEN, steps=status["agent_steps"])
    assert status["weights_sha256"] == alone.weights_sha256
