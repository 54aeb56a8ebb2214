# POSIX sh, so that it runs in any image. The command runs in this very shell, which saves starting another.
case $1 in
--command) jobcube_command=$2 ;;
--command=*) jobcube_command=${1#*=} ;;
*) echo "usage: launcher.sh --command COMMAND" >&2; exit 2 ;;
esac
set --

# Numeric libraries would otherwise start a thread for each core of the node.
case ${TASK_RESOURCE_CPU-} in
'' | *[!0-9.]*) ;;
0* | .*) export OMP_NUM_THREADS="${OMP_NUM_THREADS:-1}" ;;
*) export OMP_NUM_THREADS="${OMP_NUM_THREADS:-${TASK_RESOURCE_CPU%.*}}" ;;
esac

set -e
eval "$jobcube_command"
