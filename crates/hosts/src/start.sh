# shellcheck shell=sh disable=SC2154
# Finds the program on this host, or has it sent, and starts it as the agent.
#
# `sh` reads this from the connection, in braces, so it has all of it before it runs any. Nothing more
# comes until it asks. These are set above it:
#
#   id, size     what the program is kept under, and its bytes
#   system       what `uname -sm` says where it runs
#   version      what its --version prints
#   python       if it is the Python package: the interpreter to try first
#   minor, fits  that interpreter's version, and Python code that fails under an unsuitable one

# The first newline ends whatever a login script has printed.
say() { printf '\nspadger-host %s\n' "$*"; }
unfit() {
    say unfit "$*"
    exit 1
}

# The host may have its own build of this version.
try_installed() {
    if [ "$(spadger --version 2>/dev/null)" = "$version" ]; then exec spadger agent; fi
}

find_python() {
    for python in "$python" "python$minor" python3 python; do
        if "$python" -c "$fits" >/dev/null 2>&1; then return; fi
    done
    try_installed
    unfit "it has no Python $minor: install that on its PATH"
}

# Whether the program is in the folder $1, or can be put there.
can_keep_in() {
    (umask 077 && mkdir -p "$1/programs") 2>/dev/null
    # shellcheck disable=SC3067 # Every sh on Linux has -O.
    [ -O "$1" ] && { [ -d "$1/programs/$id" ] || [ -w "$1/programs" ]; }
}

receive() {
    find "$programs" -mindepth 1 -maxdepth 1 -mtime +90 -exec rm -rf {} + 2>/dev/null
    new=$(mktemp -d "$programs/new.XXXXXX") || return
    trap 'rm -rf "$new"' EXIT
    trap 'exit 1' HUP PIPE TERM
    say send
    head -c "$size" >"$new/sent" && [ "$(wc -c <"$new/sent")" -eq "$size" ] && mkdir "$new/$id" || return
    if [ -n "$python" ]; then
        "$python" -m zipfile -e "$new/sent" "$new/$id/spadger" || return
    else
        chmod 700 "$new/sent" && mv "$new/sent" "$new/$id/spadger" || return
    fi
    # This fails if a host that shares the disk was quicker, and so never replaces a program in use.
    mv "$new/$id" "$programs" 2>/dev/null
    rm -rf "$new"
    trap - EXIT HUP PIPE TERM
}

say hello
[ ! -t 0 ] || unfit 'ssh gives it a terminal, which would garble what is sent: turn RequestTTY off'
if [ "$(uname -sm)" != "$system" ]; then
    try_installed
    unfit "it is $(uname -sm), and this program is for $system: install $version on its PATH"
fi
[ -z "$python" ] || find_python

cache=${XDG_CACHE_HOME:-$HOME/.cache}/spadger
if ! can_keep_in "$cache"; then
    spare=${TMPDIR:-/tmp}/spadger-cache-$(id -u)
    if [ -L "$spare" ] || ! can_keep_in "$spare"; then
        try_installed
        unfit "neither $cache nor $spare can be written: set XDG_CACHE_HOME there to a folder that can"
    fi
    say note "$cache is read-only, so the program is kept in $spare: set XDG_CACHE_HOME there to choose the folder"
    cache=$spare
fi
programs=$cache/programs
[ -d "$programs/$id" ] || receive ||
    unfit "the program could not be saved in $programs: make room, or set XDG_CACHE_HOME there to another folder"
touch "$programs/$id" 2>/dev/null

set -- ${python:+"$python"} "$programs/$id/spadger"
if ! said=$("$@" --version 2>&1); then
    try_installed
    case $said in
    *GLIBC_*) advice='its glibc is older than this build needs: use a portable build, as docs/installing.md describes' ;;
    *'ermission denied'* | *'failed to map'*) advice="its $programs does not allow programs: set XDG_CACHE_HOME there to another folder" ;;
    *) advice="the program does not run there: install $version on its PATH" ;;
    esac
    unfit "$advice ($(printf '%s\n' "$said" | tail -n 1))"
fi
exec "$@" agent
