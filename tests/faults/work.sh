# What each step of a trial runs:  sh work.sh [flaky]
# It writes what happens to it in $LEDGER, which jobcube knows nothing of. Pods and processes share one
# kernel, so locks tell exactly who is alive at the same time, and the uptime is one clock for all.

note() {
    read -r now _ </proc/uptime
    echo "$now $JOBCUBE_RUN_ID $JOBCUBE_STEP $JOBCUBE_ATTEMPT $1" >>"$LEDGER/events"
}

exec 7>>"$LEDGER/$JOBCUBE_RUN_ID.$JOBCUBE_STEP.lock"
flock -n 7 || note overlapped
if [ -n "${LIMITED-}" ]; then
    { exec 8>>"$LEDGER/slot-1" && flock -n 8; } || { exec 8>>"$LEDGER/slot-2" && flock -n 8; } || note crowded
fi
note began
if [ "${1-}" = flaky ] && mkdir "$JOBCUBE_STEP_DIR/tried" 2>/dev/null; then
    note failed
    exit 3
fi
# Like a trainer that saves a checkpoint, it takes a moment to stop, and then exits 0.
trap 'sleep 0.3; exit 0' TERM
for burst in 1 2 3 4; do
    seq $((burst * 50 - 49)) $((burst * 50)) | sed "s/^/$JOBCUBE_ATTEMPT:/" && note wrote || exit
    sleep "$PAUSE" 2>/dev/null &
    wait $! || exit
done
echo "by=$JOBCUBE_RUN_ID $JOBCUBE_ATTEMPT" >>"$JOBCUBE_OUTPUTS" || exit
note ended
