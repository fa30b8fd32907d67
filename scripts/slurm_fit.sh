#!/usr/bin/env bash
# Trains on several nodes, and requeues itself at the time limit until the run has finished.
# Submit it with ocnode on the PATH. Its arguments are those of `ocnode fit`:
#
#   sbatch --nodes=2 scripts/slurm_fit.sh --preset density data.path=table.csv run_dir=runs/table
#
#SBATCH --job-name=ocnode
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

# Lightning would divide each task's own cores among all the tasks of its node.
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$SLURM_CPUS_PER_TASK}

# SLURM starts one task for each GPU. The same command resumes after a requeue.
# If one fails, the others must not hold their GPUs while they wait for it.
srun --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" ocnode fit trainer=ddp \
    trainer.devices="$SLURM_NTASKS_PER_NODE" trainer.num_nodes="$SLURM_NNODES" "$@" &
step=$!

# srun passes the signal on, and the ranks save and exit.
out_of_time=false
trap 'out_of_time=true; kill -USR1 "$step"' USR1
wait "$step"
status=$?
if $out_of_time; then
    wait "$step" # the signal ended the first wait
    status=$?
    if ((status != 0)); then
        scontrol requeue "$SLURM_JOB_ID"
    fi
fi
exit "$status"
