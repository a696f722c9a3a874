#!/bin/bash
# Run a job's config as a Slurm array. UNTESTED: this file has not been run on a Slurm cluster.
#
#   bash pipelines/tokenize.sbatch CONFIG [TASKS] [ROUNDS]
#
# Each round is an array that does the next stage. A plain job needs one; add one each for a token budget, a shuffle,
# packing and a shard size. The last job does whatever is left, and writes the manifest.
#SBATCH --job-name=tokenmill
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=1G
#SBATCH --time=04:00:00
set -euo pipefail
config=$1 tasks=${2:-16} rounds=${3:-1}

if [ "${4:-}" = run ]; then
    exec tokenmill run "$config" --workers "$SLURM_CPUS_PER_TASK" ${SLURM_ARRAY_TASK_ID:+--task "$SLURM_ARRAY_TASK_ID/$tasks"}
fi

after=()
for _ in $(seq "$rounds"); do
    id=$(sbatch --parsable "${after[@]}" --array="0-$((tasks - 1))" "$0" "$config" "$tasks" "$rounds" run)
    after=(--dependency="afterany:${id%%;*}")
done
sbatch "${after[@]}" "$0" "$config" "$tasks" "$rounds" run
