#!/bin/bash
# Trains on all nodes of a Slurm job, and resumes after a pre-emption or the time limit. With `joyride` on the PATH:
#   sbatch --nodes=4 --gres=gpu:1 deploy/train.sbatch pong --preset impala --device cuda
#SBATCH --job-name=joyride
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# "B:" signals this script alone, so Ray and the replay shards stay up until they are saved. On a pre-emption
# Slurm sends the signal only if preempt_send_user_signal is set; docs/clusters.md says what happens otherwise.
#SBATCH --signal=B:USR1@180
set -uo pipefail

driver='' asked_to_stop=''
ask_to_stop() {
    asked_to_stop=yes
    [[ -z $driver ]] || kill -TERM "$driver" 2>/dev/null
}
trap ask_to_stop USR1 TERM

scratch=$(mktemp -d /tmp/joyride.XXXXXX)
nodes=()
trap 'kill "${nodes[@]}" 2>/dev/null; wait; rm -rf "$scratch"' EXIT

RAY_AUTH_TOKEN=$(od -An -tx1 -N32 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
host=${HEAD_ADDRESS:-$(hostname -i | cut -d' ' -f1)}
port=$((20000 + SLURM_JOB_ID % 10000))
cpus=${SLURM_CPUS_PER_TASK:-2}
store=--object-store-memory=2000000000

# With this file in its home, Ray does not ask metadata addresses which cloud it is on.
echo '{}' > "$scratch/ray_bootstrap_config.yaml"
PYTHONUSERBASE=${PYTHONUSERBASE:-$HOME/.local} HOME=$scratch \
    ray start --head --node-ip-address="$host" --port="$port" --num-cpus=$(((cpus + 1) / 2)) "$store" \
    --temp-dir="$scratch" --include-dashboard=false --block > "$scratch/head.log" 2>&1 &
nodes+=($!)
until grep -q "Ray runtime started" "$scratch/head.log"; do
    kill -0 "${nodes[0]}" 2>/dev/null || { cat "$scratch/head.log"; exit 1; }
    sleep 1
done

others=$((${SLURM_JOB_NUM_NODES:-1} - 1))
if ((others)); then
    srun --nodes="$others" --ntasks="$others" --cpus-per-task="$cpus" --exclude="$SLURMD_NODENAME" --no-kill \
        ray start --address="$host:$port" --num-cpus="$cpus" "$store" --block > /dev/null &
    nodes+=($!)
fi

status=143
if [[ -z $asked_to_stop ]]; then
    joyride train "$@" --address "$host:$port" --set layout.nodes=$((others + 1)) &
    driver=$!
    # A signal ends `wait` early, so wait until the driver is really gone.
    while kill -0 "$driver" 2>/dev/null; do wait "$driver"; done
    wait "$driver"
    status=$?
fi

# A job that Slurm is ending already was cancelled, or is requeued by Slurm itself.
if [[ -n $asked_to_stop && $status != 0 && $(scontrol show job "$SLURM_JOB_ID") != *JobState=C* ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
