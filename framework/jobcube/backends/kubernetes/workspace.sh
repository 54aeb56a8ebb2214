# What is done to a run's folder from inside a pod:  sh workspace.sh FOLDER OPERATION [ARGUMENT]...
# The runner calls it in a helper, which may have no more than busybox. Status 3 means "there is none".

set -e
umask 0
PATH=/usr/bin:/bin:$PATH
run=$1 workspace=$1/workspace cache=${1%/runs/*}/cache # Not by "..": the run may have no folder.
shift

fail() {
    echo "$*" >&2
    exit 1
}

open() {
    mkdir -p "$run"
    chmod a+rwx "$run" 2>/dev/null || [ -w "$run" ] || fail "the workspace volume is not writable"
}

seeded() { [ -d "$workspace" ] || exit 3; }

# Several pods may do this at once. Each unpacks its own copy, and the first to rename it wins.
seed() {
    open
    draft=$run/draft-${K8S_POD_NAME-helper}
    rm -rf "$draft"
    mkdir -p "$draft/workspace"
    if tar "$@" -C "$draft/workspace"; then mv "$draft/workspace" "$run/" 2>/dev/null || true; fi
    rm -rf "$draft"
    [ -d "$workspace" ]
}

seed_from_bundle() {
    if [ -e "$1/files.tar.gz" ]; then seed -xzf "$1/files.tar.gz"; else open && mkdir -p "$workspace"; fi
}

# The runner cannot close stdin, so it says how much it will send.
receive() {
    open
    archive=$run/archive-$$-${K8S_POD_NAME-helper}
    trap 'rm -f "$archive"' EXIT
    head -c "$1" >"$archive"
    [ "$(wc -c <"$archive")" -eq "$1" ] || fail "the files did not arrive whole"
    if [ -d "$workspace" ]; then tar -xf "$archive" -C "$workspace"; else seed -xf "$archive"; fi
}

# Enters the folder that holds a path of the workspace, and refuses to follow a link out of it.
enter_parent() {
    root=$(cd -P "$workspace" && pwd)
    cd -P "$(dirname "$workspace/$1")" 2>/dev/null || return 3
    case $PWD/ in "$root"/*) ;; *) fail "$1 leads outside the workspace" ;; esac
}

save() {
    entry=$cache/$1 number=0
    shift
    mkdir -p "$entry.draft"
    trap 'rm -rf "$entry.draft"' EXIT
    for path; do
        [ -e "$workspace/$path" ] || fail "$path does not exist in the workspace"
        cp -RpH "$workspace/$path" "$entry.draft/$number"
        number=$((number + 1))
    done
    mv "$entry.draft" "$entry"
}

restore() {
    entry=$cache/$1 number=0
    shift
    [ -d "$entry" ] || exit 3
    for path; do
        mkdir -p "$(dirname "$workspace/$path")"
        (enter_parent "$path")
        rm -rf "${workspace:?}/$path"
        cp -RpP "$entry/$number" "$workspace/$path"
        number=$((number + 1))
    done
}

drop() {
    for entry; do rm -rf "${cache:?}/$entry"; done
}

pack() {
    [ -e "$workspace/$1" ] || exit 3
    [ "$1" = . ] || enter_parent "$1"
    # GNU tar exits 1 when a running step changes a file meanwhile, and still writes all of it.
    tar -cf - -C "$workspace" "./$1" || { [ $? = 1 ] && tar --version 2>/dev/null | grep -q GNU; }
}

# Prints "/SIZE MODE/./NAME" for each entry of a folder, with the mode in hexadecimal.
list() {
    [ -d "$workspace/$1" ] || exit 3
    enter_parent "$1/."
    find . -mindepth 1 -maxdepth 1 -exec stat -c '/%s %f/%n' {} + || true
}

# Prints a file of a replica's record, from a given line on.
record() {
    [ -f "$run/attempts/$1" ] || exit 3
    tail -n "+$2" "$run/attempts/$1"
}

delete() {
    chmod -R u+rwX "$run" 2>/dev/null || true
    rm -rf "$run" || [ -z "$(ls -A "$run")" ] # A mount point can only be emptied.
}

"$@"
