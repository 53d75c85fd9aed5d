#!/bin/bash
# With batchbrew's environment active: sbatch cluster/slurm.sh INPUT OUT [rescore options]
# The environment, INPUT and OUT must be on a file system that all nodes share.
# A job that is requeued or submitted again resumes.
#
#SBATCH --job-name=batchbrew
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --requeue
# Whole nodes, since two Ray clusters on one node would want the same ports.
#SBATCH --exclusive
set -euo pipefail

fail() {
    echo "slurm.sh: $*" >&2
    exit 1
}

(($# >= 2)) || fail "Usage: sbatch slurm.sh INPUT OUT [rescore options]"
[[ -n ${SLURM_JOB_NUM_NODES:-} ]] || fail "Submit this script with sbatch."
for program in batchbrew ray python; do
    command -v "$program" >/dev/null || fail "No $program on PATH. Activate the environment."
done

nodes=$SLURM_JOB_NUM_NODES
cores=$SLURM_CPUS_PER_TASK
address=$SLURMD_NODENAME:6379
start_seconds=${START_SECONDS:-300}

# A token for this job alone. It travels in the environment: `ps` shows arguments to everyone.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN
export RAY_AUTH_MODE=token
export RAY_USAGE_STATS_ENABLED=0
export RAY_USAGE_STATS_REPORT_URL=disabled:

started=()
head_home=$(mktemp -d)
trap 'kill "${started[@]}" 2>/dev/null || true; rm -rf "$head_home"' EXIT

wait_for_nodes() {
    local wanted=$1 deadline=$((SECONDS + start_seconds)) pid problem
    # Ray retries a dead address for many minutes, hence the timeout.
    until problem=$(timeout -k 5 45 python -c '
import sys, ray
ray.init(sys.argv[1], logging_level="ERROR")
alive = sum(node["Alive"] for node in ray.nodes())
sys.exit(0 if alive >= int(sys.argv[2]) else f"Nodes alive: {alive}")
' "$address" "$wanted" 2>&1); do
        for pid in "${started[@]}"; do
            kill -0 "$pid" 2>/dev/null || fail "Ray exited during start-up. See its output above."
        done
        ((SECONDS < deadline)) || fail "Ray lacks $wanted node(s) after $start_seconds s. $problem"
        sleep 2
    done
}

# Not `ray symmetric-run`, which exits with 0 when start-up fails.
# Without this file in its home, the head asks cloud-metadata addresses which cloud it is on.
echo '{}' >"$head_home/ray_bootstrap_config.yaml"
export PYTHONUSERBASE=${PYTHONUSERBASE:-$HOME/.local}  # for `pip install --user`
HOME=$head_home \
    ray start --head --port=6379 --num-cpus="$cores" --include-dashboard=false \
    --disable-usage-stats --block &
started+=($!)
wait_for_nodes 1

if ((nodes > 1)); then
    srun --nodes=$((nodes - 1)) --ntasks=$((nodes - 1)) --exclude="$SLURMD_NODENAME" \
        --cpus-per-task="$cores" --export=ALL --kill-on-bad-exit=0 \
        ray start --address="$address" --num-cpus="$cores" --disable-usage-stats --block &
    started+=($!)
    wait_for_nodes "$nodes"
fi

# The memory limit is for each node: keep it below --mem. Later options override these.
batchbrew rescore "$1" --out "$2" \
    --ray "$address" --workers $((nodes * cores)) --memory-limit 24GB "${@:3}"
