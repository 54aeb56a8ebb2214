# POSIX sh, so that it runs in any image. jobcube itself acts on the other arguments.
while [ $# -gt 0 ]; do
    case $1 in
    --command) jobcube_command=$2; shift ;;
    --command=*) jobcube_command=${1#*=} ;;
    esac
    shift
done

set -e
eval "${jobcube_command:?usage: launcher.sh --command COMMAND}"
