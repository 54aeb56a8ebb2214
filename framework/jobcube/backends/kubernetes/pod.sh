# The first process of a step's container:  sh pod.sh COMMAND [ARGUMENT]...
# It makes the workspace ready, hands over to wrapper.sh, and reports the result to the runner.
#
# Settings are variables named JOBCUBE_POD_*:
#   ATTEMPT     Names the folder of the record: the log, outputs and report that outlast the pod.
#   FILES       Set if the pipeline has files.
#   FIRST_RANK  The rank of this role's replica 0.
#   RANKS       Names of the variables that get this replica's rank.
#   GATE        Shell text that returns once the command may start. It may call `jc_say waiting REASON`.
#   REQUIRES    The template's Python requirements, one on each line.
#   VOLUMES     Set if the step can write to volumes of its own, where it must not leave files open to all.
#   SERVICE     Set for a replica of a service.
#   LINGER      If set, the container stays a moment after the command, with its report and log in a FIFO.
#   INSTALL     If set, they are installed first. Otherwise a missing one refuses the step.
#
# The container's log is: lines from `jc_say` up to "started", an exact copy of the record's log, perhaps
# "outputs" with their base64, "report" with the report, and "ended". The termination message is the report too.
#
# shellcheck disable=SC2034,SC2154  # It shares its variables with wrapper.sh.
# shellcheck disable=SC2046  # The words that stat, wc and md5sum print are split on purpose.

jc_bundle=${0%/*} jc_run=${JOBCUBE_WORKSPACE%/*} jc_message=/dev/termination-log
jc_image_path=$PATH
PATH=/usr/bin:/bin:$PATH
trap 'exit 143' TERM INT HUP

jc_say() { echo "[jobcube $K8S_POD_NAME] $*"; }

jc_refuse() {
    echo "refused $*" >"$jc_message"
    exit 125
}

# Asks the runner, which follows this log, for something that the pod cannot get by itself.
jc_need() {
    jc_say "needs $1"
    until test "$2" "$3"; do sleep 0.2; done
}

# The credentials stay in this shell, and only pod_storage.py gets them.
jc_s3_settings=
if [ -n "${JOBCUBE_S3_FOLDER-}" ]; then
    for jc_name in FOLDER ENDPOINT FILES AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN AWS_DEFAULT_REGION; do
        eval "jc_s3_$jc_name=\${JOBCUBE_S3_$jc_name-}"
        unset "JOBCUBE_S3_$jc_name"
        jc_s3_settings="$jc_s3_settings JOBCUBE_S3_$jc_name=\$jc_s3_$jc_name"
    done
fi

jc_s3() (
    PATH=$jc_image_path
    command -v python3 >/dev/null || { echo "the image has no python3" >&2; exit 1; }
    eval "$jc_s3_settings"' python3 "$jc_bundle/pod_storage.py" "$@"'
)

jc_fetch_files() {
    [ -n "$jc_s3_settings" ] && jc_s3 get "$jc_s3_FILES" >"$jc_run/files.tar" &&
        sh "$jc_bundle/workspace.sh" "$jc_run" seed -xf "$jc_run/files.tar"
    rm -f "$jc_run/files.tar"
    [ -d "$JOBCUBE_WORKSPACE" ]
} 2>/dev/null

jc_keep_files() {
    [ -n "$jc_s3_settings" ] && [ "$jc_ending" != term ] || return 0
    # Where nothing can be saved, that is worth saying only if the step wrote something.
    (PATH=$jc_image_path; command -v python3 >/dev/null) ||
        [ -n "$(find "$JOBCUBE_WORKSPACE" -type f -newer "$jc_folder/began"; ls -A "$JOBCUBE_STEP_DIR")" ] || return 0
    jc_error=$(jc_s3 put "steps/${jc_folder##*/}.tar" "$jc_folder/began" 2>&1) ||
        echo "jobcube: the files of this step were not saved to S3: $jc_error" | tee -a "$jc_folder/log"
}

jc_usage() {
    for jc_file in memory.peak memory/memory.max_usage_in_bytes; do
        read -r jc_value <"/sys/fs/cgroup/$jc_file" && echo "memory=$jc_value"
    done
    read -r jc_value </sys/fs/cgroup/cpuacct/cpuacct.usage && echo "usage_usec=$((jc_value / 1000))"
    for jc_file in cpu.stat memory.events memory/memory.oom_control; do
        while read -r jc_key jc_value; do
            case $jc_key in usage_usec | oom_kill) echo "$jc_key=$jc_value" ;; esac
        done <"/sys/fs/cgroup/$jc_file"
    done
}

jc_report() {
    jc_keep_files
    jc_words=$jc_record
    while read -r jc_line; do jc_words="$jc_words $jc_line"; done <"$jc_folder/status"
    set -- $(TZ=UTC stat -c %y "$jc_folder/began" "$jc_folder/status.failed" "$jc_folder/status")
    jc_words="$jc_words started=$1T$2 finished=$4T$5 $(jc_usage)"
    set -- 0 0
    [ ! -s "$jc_folder/log" ] || set -- $(wc -lc <"$jc_folder/log")
    jc_words="$jc_words lines=$1 bytes=$2"
    if [ "$JOBCUBE_RANK" = 0 ] && [ -s "$JOBCUBE_OUTPUTS" ]; then
        set -- $(wc -c <"$JOBCUBE_OUTPUTS") $(md5sum <"$JOBCUBE_OUTPUTS")
        jc_words="$jc_words outputs=$1 md5=$2"
        # A termination message is cut at 4 KiB, and sooner in a pod with several containers.
        if [ "$1" -le 1200 ]; then
            jc_words="$jc_words inline=$(base64 <"$JOBCUBE_OUTPUTS" | tr -d '\n')"
        elif [ "$1" -le 1048576 ]; then
            jc_say outputs
            base64 <"$JOBCUBE_OUTPUTS"
        fi
    fi
    echo $jc_words >"$jc_message"
    echo $jc_words >"$jc_folder/report"
    [ -z "$jc_volumes" ] ||
        find "$JOBCUBE_WORKSPACE" -user "$(id -u)" -perm -644 ! -perm -666 -exec chmod a+w {} +
    # On reading this, the runner may start the next step.
    jc_say report $jc_words
    jc_say ended
    [ -n "$jc_linger" ] || return 0
    mkfifo "$jc_pipe.answer"
    { echo $jc_words; head -c 65536 "$jc_folder/log"; } >"$jc_pipe.answer" &
    sleep 0.3
} 2>/dev/null

# A requirement names a distribution. Before Python 3.8, only a module of the same name can be looked for.
jc_find_missing='
import importlib.util, os, re, sys
def absent(name):
    if name.isidentifier() and importlib.util.find_spec(name):
        return False
    if sys.version_info < (3, 8):
        return name.isidentifier() and name.islower()
    from importlib import metadata
    return not list(metadata.distributions(name=name))
names = re.findall(r"(?m)^\s*([\w-]+)", os.environ["JOBCUBE_POD_REQUIRES"])
print(", ".join(filter(absent, names)))'

jc_say preparing
# The steps of one run may use images with different users, and each must be able to change any file.
umask 0
[ -w "$jc_run" ] || jc_need access -w "$jc_run"
if [ ! -d "$JOBCUBE_WORKSPACE" ]; then
    if [ -z "${JOBCUBE_POD_FILES-}" ] || [ -e "$jc_bundle/files.tar.gz" ]; then
        jc_error=$(sh "$jc_bundle/workspace.sh" "$jc_run" seed_from_bundle "$jc_bundle" 2>&1) ||
            jc_refuse "the workspace cannot be set up: $jc_error"
    else
        jc_fetch_files || jc_need files -d "$JOBCUBE_WORKSPACE"
    fi
fi
[ $# -gt 0 ] || exit 0 # As an init container, for an image whose own entry point runs unwrapped.

jc_folder=$jc_run/attempts/$JOBCUBE_POD_ATTEMPT.$JOBCUBE_ROLE-$JOBCUBE_REPLICA_INDEX
# A service's container is restarted in its pod, and keeps no record: its log would grow without end.
[ -z "${JOBCUBE_POD_SERVICE-}" ] || { jc_folder=/dev/shm/.jobcube-service; rm -rf "$jc_folder"; }
[ -d "$jc_run/attempts" ] || mkdir -p "$jc_run/attempts"
if ! jc_error=$(mkdir "$jc_folder" 2>&1); then
    [ ! -d "$jc_folder" ] || jc_refuse "another pod has already run this attempt"
    jc_refuse "the workspace cannot be written: $jc_error"
fi
for jc_name in ${JOBCUBE_POD_RANKS-}; do
    export "$jc_name=$((JOBCUBE_POD_FIRST_RANK + JOBCUBE_REPLICA_INDEX))"
done
export JOBCUBE_OUTPUTS="$jc_folder/outputs" PYTHONUNBUFFERED="${PYTHONUNBUFFERED-1}"
export PYTHONPATH="$jc_bundle/lib${PYTHONPATH:+:$PYTHONPATH}"
true >"$JOBCUBE_OUTPUTS"

if [ -n "${JOBCUBE_POD_INSTALL-}" ]; then
    echo "$JOBCUBE_POD_REQUIRES" >"$jc_folder/requirements.txt"
    [ -w "${HOME-}" ] || export PYTHONUSERBASE="${PYTHONUSERBASE:-/tmp/jobcube-python}"
    set -- sh -c 'PIP_BREAK_SYSTEM_PACKAGES=1 PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet \
        --disable-pip-version-check --no-warn-script-location --no-cache-dir -r "$0" && exec "$@"' \
        "$jc_folder/requirements.txt" "$@"
elif [ -n "${JOBCUBE_POD_REQUIRES-}" ]; then
    jc_missing=$(PATH=$jc_image_path python3 -c "$jc_find_missing" 2>/dev/null) || jc_missing=python3
    [ -z "$jc_missing" ] ||
        jc_refuse "its image lacks $jc_missing; add 'install: true' to the step, or use an image that has it"
fi
# No umask holds for one folder alone, so such a step's files in the workspace are opened when it ends.
jc_volumes=${JOBCUBE_POD_VOLUMES-} jc_linger=${JOBCUBE_POD_LINGER-}
[ -z "$jc_volumes" ] || set -- sh -c 'umask 022; exec "$@"' jobcube "$@"
eval "${JOBCUBE_POD_GATE-}"
unset JOBCUBE_POD_ATTEMPT JOBCUBE_POD_FILES JOBCUBE_POD_FIRST_RANK JOBCUBE_POD_RANKS JOBCUBE_POD_GATE \
    JOBCUBE_POD_REQUIRES JOBCUBE_POD_INSTALL JOBCUBE_POD_VOLUMES JOBCUBE_POD_LINGER

JOBCUBE_WRAP_STATUS=$jc_folder/status JOBCUBE_WRAP_LOG=$jc_folder/log JOBCUBE_WRAP_ECHO=1
JOBCUBE_WRAP_PIPE=/dev/shm/.$K8S_POD_NAME JOBCUBE_WRAP_EPILOGUE=jc_report
true >"$JOBCUBE_WRAP_LOG"
true >"$jc_folder/began"
[ -z "${JOBCUBE_POD_SERVICE-}" ] || unset JOBCUBE_POD_SERVICE JOBCUBE_WRAP_LOG JOBCUBE_WRAP_EPILOGUE
PATH=$jc_image_path
jc_say started
. "$jc_bundle/wrapper.sh"
