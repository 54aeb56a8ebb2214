#!/bin/sh
# Runs one node of a PyTorch group. jobcube has already set MASTER_ADDR, WORLD_SIZE, PET_* and RANK (the
# node's), and waited for the peers.

working_dir=. spawn=auto
while [ $# -gt 1 ]; do
    case $1 in
    --command) command=$2 ;;
    --working_dir) working_dir=$2 ;;
    --spawn) spawn=$2 ;;
    esac
    shift 2
done
CDPATH= cd -- "$working_dir" 2>/dev/null || { echo "cannot enter the working_dir $working_dir" >&2; exit 2; }
shell=$(command -v bash || echo sh)
processes=${PET_NPROC_PER_NODE:-1}

# The command, and the shell scripts that it names.
command_text() {
    printf '%s\n' "$command"
    set -f
    IFS="$IFS;&|()'\""
    for word in $command; do
        case $word in *.sh) [ ! -f "$word" ] || cat -- "$word" ;; esac
        if [ "$previous" = cd ]; then CDPATH= cd -- "$word" >/dev/null 2>&1 || true; fi
        previous=$word
    done
}

starts_its_own_processes() {
    starters='torchrun|torch\.distributed\.(run|launch)|accelerate +launch|deepspeed|mpirun|mpiexec|horovodrun'
    command_text | grep -v '^[[:space:]]*#' | grep -Eq "(^|[[:space:]/;&|(\"'])($starters)([[:space:]\"']|\$)"
}

# Prints a line if the copy fails, unless it was told to stop.
run_copy() {
    trap 'stopped=1' TERM
    export LOCAL_RANK="$1" RANK=$((PET_NODE_RANK * processes + $1))
    [ "$1" = 0 ] || export JOBCUBE_OUTPUTS=/dev/null
    exec 4>&2 2>/dev/null # This shell would remark on each copy that is stopped.
    (exec "$shell" -ec "$command" >&3 2>&4 3>&- 4>&-)
    status=$?
    [ "$status" = 0 ] || [ -n "$stopped" ] || echo "$status $RANK"
}

# Returns as soon as one copy has failed. jobcube then stops the others.
await_copies() {
    trap '' TERM
    read -r status rank || return 0
    echo "the process of rank $rank exited with code $status" >&2
    return "$status"
}

if [ -n "$TASK_RESOURCE_CPU" ]; then
    cores=$((${TASK_RESOURCE_CPU%.*} / processes))
    export OMP_NUM_THREADS="${OMP_NUM_THREADS:-$((cores > 1 ? cores : 1))}"
fi
export GPU_NUM="${TASK_RESOURCE_GPU:-0}"

if [ "$spawn" = never ] || { [ "$spawn" = auto ] && starts_its_own_processes; }; then
    exec "$shell" -ec "$command"
fi
export LOCAL_RANK=0 LOCAL_WORLD_SIZE="$processes" GROUP_RANK="$PET_NODE_RANK"
[ "$processes" -gt 1 ] || exec "$shell" -ec "$command"

# TERM reaches every copy by itself. Outlive them, so that they have time to save a checkpoint.
trap 'exit 143' TERM
exec 3>&1
stopped= copy=0
while [ "$copy" -lt "$processes" ]; do
    run_copy "$copy" &
    copy=$((copy + 1))
done | await_copies
