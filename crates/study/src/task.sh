#!/bin/sh
# One task of a study's job array. Arguments: the array's offset in the batch, then the command.
offset=$1
shift
out_of_time=

"$@" --index $((offset + SLURM_ARRAY_TASK_ID)) &
worker=$!
# The worker saves on SIGTERM. Slurm requeues a pre-empted task, but not one that ran out of time.
trap 'kill -TERM $worker' TERM
trap 'out_of_time=yes; kill -TERM $worker' USR1

# A trap ends `wait` early, so wait until the worker is really gone.
until wait $worker; do
    status=$?
    if ! kill -0 $worker 2>/dev/null; then
        if [ -n "$out_of_time" ]; then
            scontrol requeue "${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}"
        fi
        exit $status
    fi
done
