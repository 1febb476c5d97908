#!/usr/bin/env bash
# Gets the committed tree in each way that a user can, and uses it from outside the checkout.
# It installs the package and purges it again, so it needs root and a machine without Spadger.
# Usage: install.sh [dev|release]. The first shares the tests' build, and saves minutes.
set -euo pipefail
cd "$(dirname "$0")/.."
profile=${1:-release} checkout=$PWD
CARGO_TARGET_DIR=$(cargo metadata --format-version 1 --no-deps | jq -r .target_directory)
export CARGO_TARGET_DIR
fail() { echo "install.sh: $*" >&2; exit 1; }
! dpkg --status spadger >/dev/null 2>&1 || fail 'the package is installed already'
scratch=$(mktemp -d)
trap 'dpkg --purge spadger >/dev/null 2>&1; rm -rf "$scratch"' EXIT
# Cargo takes its checkouts for unchanging, and would reuse what it has built from another commit.
cargo clean --quiet --workspace --profile "$profile"
cd "$scratch"
bash "$checkout/.ci/unoptimised.sh" >unoptimised.toml

bench() {
    "$1" bench --rate 1k --warmup 0 --duration 1s --json - | jq -e '.runs[0].tasks | .succeeded == .submitted and .succeeded > 0' >/dev/null
}

cargo install --quiet --locked --git "file://$checkout" --profile "$profile" --config unoptimised.toml --root "$scratch"
bench bin/spadger
echo 'ok: cargo install --git'

# The package takes the same binary, which saves a build.
cp --remove-destination bin/spadger "$CARGO_TARGET_DIR/${profile/dev/debug}/"
package=$(cd "$checkout" && cargo deb --quiet --no-build --profile "$profile" --output "$scratch")
# Small images tell dpkg to leave manuals out.
dpkg --path-include '/usr/share/*' --install "$package" >/dev/null
bench /usr/bin/spadger
[[ $(MANWIDTH=100 man --warnings spadger-worker 2>warnings) == *--allow-commands* && ! -s warnings ]] || fail "the man page: $(<warnings)"
[[ $(bash -c '. /usr/share/bash-completion/completions/spadger; COMP_WORDS=(spadger bench --pol) COMP_CWORD=2
    _spadger spadger --pol bench; echo "$COMPREPLY"') == --policy ]] || fail 'bash completes nothing'
[[ $(fish -c 'complete -C "spadger bench --pol"') == --policy* ]] || fail 'fish completes nothing'
for role in keeper scheduler worker; do
    complaints=$(systemd-analyze verify "spadger-$role.service" 2>&1) || fail "$complaints"
    [[ $complaints != *spadger* ]] || fail "$complaints"
    [[ $(systemctl is-enabled "spadger-$role") == disabled ]] || fail "installing enabled the $role"
done
echo 'ok: the Debian package'

mkdir -p user/src
cp "$checkout/examples/local.rs" user/src/main.rs
cat >user/Cargo.toml <<TOML
[package]
name = "user"
edition = "2024"

[dependencies]
spadger = { git = "file://$checkout", default-features = false }
tokio = { version = "1", features = ["macros", "rt-multi-thread"] }

[profile.dev]
debug = false
TOML
cargo run --quiet --manifest-path user/Cargo.toml >/dev/null
echo 'ok: the library by its git URL'
