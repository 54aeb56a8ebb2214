# Returns once every replica can be found in DNS:  jc_await_peers GROUP SUFFIX ROLE:COUNT...
# A replica's name is GROUP-ROLE-INDEX and then SUFFIX. It resolves only while the replica runs, so one that
# has already ended is never found. The runner then makes the name GROUP-go resolve, which ends the wait.

jc_resolves() {
    if command -v getent; then
        getent hosts "$1"
    elif command -v nslookup; then
        nslookup "$1"
    elif command -v python3; then
        python3 -c 'import socket, sys; socket.getaddrinfo(sys.argv[1], None)' "$1"
    fi
} >/dev/null 2>&1

jc_await_peers() {
    jc_group=$1 jc_suffix=$2 jc_domain=
    shift 2
    # Busybox's nslookup fails unless every search domain has the name, so spell out the namespace's.
    while read -r jc_key jc_names; do
        for jc_name in $jc_names; do
            case $jc_key/$jc_name in search/*.svc.*) jc_domain=${jc_domain:-.${jc_name%.}.} ;; esac
        done
    done </etc/resolv.conf

    for jc_role; do
        jc_index=0
        while [ "$jc_index" -lt "${jc_role#*:}" ]; do
            jc_peer=${jc_role%:*}-$jc_index jc_tries=0
            until jc_resolves "$jc_group-$jc_peer$jc_suffix$jc_domain"; do
                if jc_resolves "$jc_group-go$jc_domain"; then return; fi
                [ $((jc_tries += 1)) != 20 ] || jc_say waiting "waiting until $jc_peer can be found in DNS"
                if [ "$jc_tries" -lt 100 ]; then sleep 0.1; else sleep 1; fi
            done
            jc_index=$((jc_index + 1))
        done
    done
}
