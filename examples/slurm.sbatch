#!/bin/bash
# Train on several machines, and go on after a pre-emption or the time limit:
#
#     sbatch examples/slurm.sbatch diffusion /shared/photos --out /shared/runs/photos train.steps=500000
#
# Slurm runs a requeued script from the top, and the same impasto command resumes.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=48
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@300

head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
port=${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 20000))}

# A pre-emption sends SIGTERM to the job's steps itself. Before the time limit, we do.
trap 'scancel --signal=TERM "$SLURM_JOB_ID"; out_of_time=1' USR1
trap : TERM
# Otherwise torchrun kills its workers 30 seconds after SIGTERM, whether they have saved or not.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=${TORCH_ELASTIC_SHUTDOWN_TIMEOUT:-280}

srun --kill-on-bad-exit=0 torchrun \
    --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "${SLURM_GPUS_ON_NODE:-1}" --max-restarts 10 \
    --rdzv-backend c10d --rdzv-endpoint "$head:$port" --rdzv-id "$SLURM_JOB_ID" \
    -m impasto train "$@" &
step=$!

# A signal ends `wait`, while the processes are still saving.
until wait "$step"; status=$?; ! kill -0 "$step" 2>/dev/null; do :; done

if [[ $out_of_time && $status -ne 0 ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
