# Runs one replica of one attempt, on any backend:  sh wrapper.sh COMMAND [ARGUMENT]...
# The COMMAND `. SCRIPT` runs in a subshell of this one, where $$ and $0 are the wrapper's.
# Start it as the leader of a process group (a container's first process is one).
#
# Settings are variables named JOBCUBE_WRAP_*, which the command does not inherit:
#   STATUS    File to which the record is appended. The only required setting.
#   LOG       File to which the command's stdout and stderr are appended.
#   ECHO      If set, the log goes to stdout too.
#   PIPE      A free path for a FIFO, unless the runner is `tending`.
#   RUNNER    If set, stdout is a socket by whose closing the runner learns that this process has ended.
#             `waiting`: it only does that. `tending`: stderr is a pipe that it is copying to the log. It sends
#             a line once it has copied all, or else shuts the socket, to leave the rest to this script.
#   WORKDIR   Where the command starts.
#   ASIDE     An old $JOBCUBE_STEP_DIR is moved into this new folder, once for all replicas.
#   TIMEOUT   Seconds until the command is stopped.
#   GRACE     Seconds from TERM to KILL (10).
#   SECRETS   Names of the variables whose values are masked, separated by spaces.
#   MARK      Name of a variable to export, by which the command's processes are found wherever they go.
#   PROLOGUE  Shell text run first, in this shell. It may export variables and change the other settings.
#   EPILOGUE  Shell text run last, with the log complete. It sees $jc_record and $jc_exit.
#
# The record is words of the form key=value:
#   pid=N                          on starting
#   setup=failed                   if the command's folders could not be made or entered
#   log=failed                     if the log could not be written
#   ending=exit|timeout|term code=N   last
# The time of the file STATUS.failed is the moment at which the command failed, to tell who failed first.
# The exit status is the command's, or 124 after a timeout, 143 after TERM and 125 for a failure here.
#
# Nothing else keeps stdin or the socket, so a lock held on stdin lasts exactly as long as this process.
# shellcheck disable=SC2046,SC2116,SC2163  # Lists of process ids are split, and NAME=1 is exported, on purpose.

jc_ending= jc_stage=running jc_timer= jc_timers= jc_logger= jc_logged=0 jc_tended= jc_copied=
trap 'jc_ending=${jc_ending:-term} jc_woken=1' TERM INT HUP
eval "${JOBCUBE_WRAP_PROLOGUE-}"

jc_status=$JOBCUBE_WRAP_STATUS jc_log=${JOBCUBE_WRAP_LOG:-/dev/null} jc_echo=${JOBCUBE_WRAP_ECHO-}
jc_pipe=${JOBCUBE_WRAP_PIPE-} jc_workdir=${JOBCUBE_WRAP_WORKDIR:-.} jc_aside=${JOBCUBE_WRAP_ASIDE-}
jc_timeout=${JOBCUBE_WRAP_TIMEOUT-} jc_grace=${JOBCUBE_WRAP_GRACE:-10} jc_secrets=${JOBCUBE_WRAP_SECRETS-}
jc_mark=${JOBCUBE_WRAP_MARK:-JOBCUBE_MARK_$$}=1 jc_epilogue=${JOBCUBE_WRAP_EPILOGUE-}
case ${JOBCUBE_WRAP_RUNNER-} in
tending) jc_tended=1; exec 3<&1 4</proc/self/fd/2 5>&2 >>"$jc_log" 2>&1 ;;
waiting) exec 3<&1 >&2 ;;
esac
unset JOBCUBE_WRAP_STATUS JOBCUBE_WRAP_LOG JOBCUBE_WRAP_ECHO JOBCUBE_WRAP_PIPE JOBCUBE_WRAP_WORKDIR \
    JOBCUBE_WRAP_ASIDE JOBCUBE_WRAP_TIMEOUT JOBCUBE_WRAP_GRACE JOBCUBE_WRAP_SECRETS JOBCUBE_WRAP_MARK \
    JOBCUBE_WRAP_PROLOGUE JOBCUBE_WRAP_EPILOGUE JOBCUBE_WRAP_RUNNER
jc_path=$PATH
PATH=/usr/bin:/bin:$PATH

jc_move_aside() {
    [ -e "$JOBCUBE_STEP_DIR" ] || [ "${JOBCUBE_WORLD_SIZE:-1}" -gt 1 ] || return 0
    mkdir -p "${jc_aside%/*}" || return
    if mkdir "$jc_aside" 2>/dev/null; then
        [ ! -e "$JOBCUBE_STEP_DIR" ] || mv "$JOBCUBE_STEP_DIR" "$jc_aside/" || return
        true >"$jc_aside/.moved"
    else
        jc_tries=0
        until [ -e "$jc_aside/.moved" ]; do
            [ $((jc_tries += 1)) -le 900 ] || { echo "jobcube: cannot move the old step folder to $jc_aside"; return 1; }
            sleep 0.1
        done
    fi
}

jc_prepare() {
    [ -z "$jc_secrets" ] || command -v awk >/dev/null || return
    [ -z "$jc_aside" ] || jc_move_aside || return
    [ -d "${JOBCUBE_STEP_DIR:-.}" ] || mkdir -p "$JOBCUBE_STEP_DIR" || return
    cd "$jc_workdir" 2>/dev/null || { echo "jobcube: cannot enter the working directory $jc_workdir"; return 1; }
}

jc_note_exit() {
    jc_ending=${jc_ending:-exit} jc_code=$1 jc_command=
    [ "$jc_code" = 0 ] || true >"$jc_status.failed"
}

jc_finish() {
    trap '' TERM INT HUP
    kill -TERM -$$
    [ "$jc_stage" = running ] || for jc_pid in $(jc_group); do [ "$jc_pid" = $$ ] || kill -KILL "$jc_pid"; done
    jc_record="ending=$jc_ending code=$jc_code"
    case $jc_ending in
    timeout) jc_exit=124 ;;
    term) jc_exit=143 ;;
    *)
        jc_exit=$jc_code
        if [ "$jc_logged" != 0 ] && [ "$jc_stage" = running ]; then jc_record="log=failed $jc_record" jc_exit=125; fi
        ;;
    esac
    exec 2>&6
    echo "$jc_record" >>"$jc_status"
    eval "$jc_epilogue"
    exit "$jc_exit"
}

# Without a record, as on a full disk, a later runner would think that it never started, and run it again.
echo "pid=$$" >>"$jc_status" || exit 125
if [ -n "$jc_pipe" ]; then
    { [ -p "$jc_pipe" ] || mkfifo -m 600 "$jc_pipe"; } || exit 125
    exec 6<>"$jc_pipe" 4<"$jc_pipe" 5>"$jc_pipe" 6>&-
fi
if [ -n "$jc_secrets" ] && ! command -v awk >/dev/null; then
    echo "jobcube: masking secrets needs awk, which is not installed" | tee -a "$jc_log"
fi
{
    exec >&5 2>&5 3<&- 4<&- 5>&-
    [ -z "$jc_ending" ] || exit 143
    jc_prepare || { echo setup=failed >>"$jc_status"; exit 125; }
    PATH=$jc_path
    export "$jc_mark"
    if [ "$1" = . ]; then
        jc_script=$2
        shift 2
        # shellcheck disable=SC1090
        . "$jc_script"
        exit
    fi
    command -v "$1" >/dev/null || { echo "jobcube: $1: command not found"; exit 127; }
    exec "$@"
} &
jc_command=$!
# From here on stderr would only get the shell's remarks on processes that have already ended.
exec 5>&- 6>&2 2>/dev/null

# `read` also returns when a trap has run, and the relay must not start while the runner still copies.
jc_woken=$jc_tended
while [ -n "$jc_woken" ] && [ -z "$jc_copied" ]; do
    jc_woken=
    if read -r _ <&3; then jc_copied=1; fi
done
# A brief step is over by now, and ends before the shell has spent time on reading what follows.
if [ -n "$jc_copied" ] && [ -z "$jc_ending" ] && ! kill -0 "$jc_command"; then
    wait "$jc_command"
    jc_note_exit $?
    jc_finish
fi

# Reads by chunk, not by line, so that a progress bar is live and an endless line takes no memory.
# Each secret holds back only a tail that could be its beginning. awk cannot carry NUL: it becomes "?".
jc_mask() {
    awk -v names="$jc_secrets" '
    function add(text, shortest,    at) {
        sub(/^[ \t\r\n]+/, "", text); sub(/[ \t\r\n]+$/, "", text)
        if (length(text) < shortest) return
        for (at = ++count; at > 1 && length(secret[at - 1]) < length(text); at--) secret[at] = secret[at - 1]
        secret[at] = text
    }
    function mask(n, text, last,    done, at, size, first) {
        text = held[n] text; size = length(secret[n]); first = substr(secret[n], 1, 1); done = ""
        while ((at = index(text, secret[n])) > 0) {
            done = done substr(text, 1, at - 1) "***"; text = substr(text, at + size)
        }
        held[n] = last ? "" : length(text) < size ? text : substr(text, length(text) - size + 2)
        while (held[n] != "" && index(secret[n], held[n]) != 1) {
            at = index(substr(held[n], 2), first); held[n] = at ? substr(held[n], at + 1) : ""
        }
        return done substr(text, 1, length(text) - length(held[n]))
    }
    BEGIN {
        for (i = split(names, name, " "); i > 0; i--) {
            add(ENVIRON[name[i]], 1)
            if ((j = split(ENVIRON[name[i]], line, "\n")) > 1) for (; j > 0; j--) add(line[j], 4)
        }
        RS = "\001"; reader = "dd bs=65536 count=1 2>/dev/null | tr \"\\000\\001\" \"??\""
        do {
            chunk = ""; last = (reader | getline chunk) <= 0; close(reader)
            for (i = 1; i <= count; i++) chunk = mask(i, chunk, last)
            printf "%s", chunk; fflush()
        } while (!last)
    }'
}

# The command writes to a pipe, never to the file: `echo >/dev/stderr` would empty a file.
jc_relay() {
    trap '' TERM INT HUP
    exec <&4 2>&6 3<&- 4<&- 6>&-
    export LC_ALL=C
    if [ -z "$jc_secrets" ]; then
        [ -z "$jc_echo" ] || exec tee -a "$jc_log"
        exec cat >>"$jc_log"
    elif [ -n "$jc_echo" ]; then
        jc_mask | tee -a "$jc_log"
    else
        jc_mask | cat >>"$jc_log" # Not every awk reports a failed write.
    fi
}

# The processes whose file $1 in /proc matches $2.
jc_matching() {
    for jc_file in $(grep -ls "$2" /proc/[0-9]*/"$1"); do
        jc_file=${jc_file#/proc/}
        echo "${jc_file%/*}"
    done
}

jc_marked() {
    if [ -e /proc/self/environ ]; then
        jc_matching environ "$jc_mark"
    else
        ps -axEww -o pid= -o command= | awk "/[J]${jc_mark#J}/ { print \$1 }"
    fi
}

jc_group() {
    if [ -e /proc/self/stat ]; then jc_matching stat ") . [0-9]* $$ "; else pgrep -g $$; fi
}

# A timer ends and reaps its own sleep: where PID 1 is the runner, nobody reaps an orphan.
# Traps call these two, so they must not `wait`: bash would never run that trap again.
jc_alarm_in() {
    jc_cancel_alarm
    {
        exec 3<&-
        jc_cancelled=
        trap 'jc_cancelled=1' USR1
        sleep "$1" &
        trap 'kill -KILL $!; wait $!; exit' USR1
        [ -z "$jc_cancelled" ] || kill -KILL $!
        wait $! && kill -ALRM $$
    } >/dev/null 4<&- &
    jc_timer=$! jc_timers="$jc_timers $!"
}

jc_cancel_alarm() {
    [ -z "$jc_timer" ] || kill -USR1 "$jc_timer"
    jc_timer=
}

# Each process gets one TERM: a second could interrupt the checkpoint that the first began.
jc_terminate() {
    [ "$jc_stage" = running ] || return 0
    jc_stage=terminated
    jc_cancel_alarm
    kill -TERM -$$
    if [ $$ != 1 ]; then # For a container's first process, that was everything.
        jc_pids=$(jc_marked)
        jc_reached=" $(echo $(jc_group)) "
        for jc_pid in $jc_pids; do
            case $jc_reached in *" $jc_pid "*) ;; *) kill -TERM "$jc_pid" ;; esac
        done
    fi
    jc_alarm_in "$jc_grace"
}

jc_on_term() {
    jc_woken=1
    jc_ending=${jc_ending:-term}
    jc_terminate
}

jc_on_alarm() {
    jc_woken=1 jc_timer=
    case $jc_stage in
    running) jc_ending=${jc_ending:-timeout}; jc_terminate ;;
    terminated) jc_stage=killed; kill -KILL $jc_command $(jc_marked); jc_alarm_in 2 ;;
    killed) jc_stage=abandoned; kill -KILL $jc_logger ;;
    esac
}

# `wait` also returns when a trap has run.
jc_wait() {
    while jc_woken=; wait "$1"; jc_result=$?; [ -n "$jc_woken" ]; do :; done
}

trap jc_on_alarm ALRM
[ -z "$jc_timeout" ] || jc_alarm_in "$jc_timeout"
trap jc_on_term TERM INT HUP
[ -z "$jc_ending" ] || jc_terminate
if [ -z "$jc_copied" ]; then
    jc_relay &
    jc_logger=$!
fi
exec 4<&-
jc_wait "$jc_command"
jc_note_exit "$jc_result"

if [ -n "$jc_logger" ]; then
    # What the command left running gets a second to finish writing, and is then stopped like the command.
    if [ "$jc_stage" = running ] && kill -0 "$jc_logger"; then jc_alarm_in 1; fi
    jc_wait "$jc_logger"
    jc_logged=$jc_result jc_logger=
fi
# A runner looks for processes that let go of the log more cheaply than this shell can.
kill -0 "$PPID" || [ -z "$(jc_marked)" ] || jc_terminate
while [ "$jc_stage" = terminated ] && [ -n "$(jc_marked)" ]; do sleep 0.05; done

trap '' TERM INT HUP ALRM
jc_cancel_alarm
[ -z "$jc_timers" ] || wait $jc_timers
jc_finish
