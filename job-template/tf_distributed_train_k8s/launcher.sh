#!/bin/sh
# Runs one replica of a TensorFlow group. jobcube has already set TF_CONFIG and waited for the peers.

working_dir=.
while [ $# -gt 0 ]; do
    case $1 in
    --command) command=$2; shift ;;
    --working_dir) working_dir=$2; shift ;;
    --chief | --evaluator) ;;
    *) shift ;;
    esac
    shift
done
CDPATH= cd -- "$working_dir" 2>/dev/null || { echo "cannot enter the working_dir $working_dir" >&2; exit 2; }

# TensorFlow sizes its pools by the machine's cores, not by the container's share of them.
if [ -n "$TASK_RESOURCE_CPU" ]; then
    cores=${TASK_RESOURCE_CPU%.*}
    export TF_NUM_INTRAOP_THREADS="${TF_NUM_INTRAOP_THREADS:-$((cores > 1 ? cores : 1))}"
fi
export PYTHONUNBUFFERED="${PYTHONUNBUFFERED-1}" GPU_NUM="${TASK_RESOURCE_GPU:-0}"

exec "$(command -v bash || echo sh)" -ec "$command"
