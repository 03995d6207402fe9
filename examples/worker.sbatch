#!/bin/bash
# One worker in a Slurm allocation. Submit it with the team's three OPTBENCH_*_URL exported.
#SBATCH --job-name=optbench
#SBATCH --gpus=1
#SBATCH --cpus-per-task=8
#SBATCH --time=12:00:00
# Two minutes before the time is up, ask the worker to checkpoint.
#SBATCH --signal=B:TERM@120
# After pre-emption, join the queue again.
#SBATCH --requeue

# With exec, the signal for this script reaches the worker itself.
exec optbench worker --until-idle "${IDLE:-5m}" "$@"
