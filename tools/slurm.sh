#!/usr/bin/env bash
# Trains on a Slurm cluster, and requeues itself until the run has finished or failed.
#
#   sbatch --nodes=2 tools/slurm.sh OUTPUT_DIR --cfg configs/x.yaml KEY VALUE ...
#
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=40
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u
output=${1:?usage: sbatch tools/slurm.sh OUTPUT_DIR [--cfg FILE] [KEY VALUE ...]}
shift
case $output in
  *://*) echo "error: $output: this script needs a folder that all nodes share" >&2; exit 1 ;;
esac

# Slurm sends USR1 to this shell alone, before the time limit. TERM may come from scancel, so after that it is left to
# Slurm to requeue a job that it pre-empts.
must_stop=
must_requeue=
trap 'must_stop=1 must_requeue=1' USR1
trap 'must_stop=1' TERM

mkdir -p "$output"
head_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
started=$(cat "$output/outcome.json" 2>/dev/null)

# srun answers TERM by killing its tasks, so it gets a process group of its own, out of the way of this shell's signals.
# From Slurm 22.05 to 23.02 it does not inherit --cpus-per-task.
set -m
srun ${SLURM_CPUS_PER_TASK:+--cpus-per-task="$SLURM_CPUS_PER_TASK"} \
  recon launch --nnodes="$SLURM_JOB_NUM_NODES" --nproc_per_node="${NPROC_PER_NODE:-gpu}" --max-restarts=3 \
  --rdzv-backend=c10d --rdzv-id="$SLURM_JOB_ID" --rdzv-endpoint="$head_node:${RDZV_PORT:-29500}" \
  -m recon "$@" OUTPUT_DIR "$output" &
launcher=$!
set +m

# The stop file reaches every node. It is made again and again, because a run that is still starting clears it.
while kill -0 "$launcher" 2>/dev/null; do
  if [ -n "$must_stop" ]; then touch "$output/STOP"; fi
  sleep 1
done

outcome=$(cat "$output/outcome.json" 2>/dev/null)
if [ "$outcome" = "$started" ]; then
  outcome=  # This job never got as far as starting.
fi
case $outcome in
  *'"outcome": "finished"'*) exit 0 ;;
  *'"outcome": "suspended"'*) if [ -n "$must_requeue" ]; then scontrol requeue "$SLURM_JOB_ID"; fi ;;
  *) exit 1 ;;
esac
