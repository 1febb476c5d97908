#!/usr/bin/env bash
# Runs the first release beside today's build, in each role, across a scheduler's death. Every
# command must run exactly once. It needs root, for network namespaces.
# Usage: upgrade.sh SPADGER [RELEASED]. Without the second binary, it builds one from git history.
set -euo pipefail
spadger=$(realpath "$1")
released=${2:+$(realpath "$2")}
release=cd3d205
cd "$(dirname "$0")/.."
source .ci/fleet.sh

# It shares the tests' target folder, so that only Spadger's own crates are compiled.
build_release() {
    local commit target status=0
    commit=$(git rev-parse --quiet --verify "$release^{commit}") ||
        fail "upgrade.sh: the first release, $release, is not in this clone: run \`git fetch --unshallow\`"
    target=$(cargo metadata --format-version 1 --no-deps | jq -r .target_directory)
    released=$target/released/bin/spadger
    # Cargo leaves the release's binary in the place of today's, which is put back.
    cp --preserve "$target/debug/spadger" "$scratch/today"
    cargo install --quiet --locked --debug --git "file://$PWD" --rev "$commit" \
        --target-dir "$target" --root "$target/released" spadger || status=$?
    cp --preserve --remove-destination "$scratch/today" "$target/debug/spadger"
    return "$status"
}

# The given hosts run the release, and the others today's build. s1 dies, and s2 takes over.
released_on() {
    local host
    for host in "$@"; do binary[$host]=$released; done
    start_fleet
    start_client 200 'sleep 0.1'
    add_spare_scheduler
    touch go
    await 30 has_started 40
    signal KILL s1
    ! has_started 200 || fail 'the scheduler died too late to matter'
    expect_success 60
}

if [[ -z $released ]]; then build_release; fi
! cmp -s "$spadger" "$released" || fail 'upgrade.sh: the two binaries are the same'
run_cases 5 \
    'released_on s1 s2' 'released_on w1 w2 client' \
    'released_on w1 w2' 'released_on s1 s2 client' \
    'released_on client' 'released_on s1 s2 w1 w2' \
    'released_on s1 w1' 'released_on s2 w1' \
    'released_on s1 w1 client' 'released_on s2 w1 client'
