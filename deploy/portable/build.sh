#!/usr/bin/env bash
# Builds the binary and the wheel for any Linux with glibc 2.17 or later, into target/portable, and checks
# their symbols. Zig does the linking, since it has the symbols of every glibc.
# It needs Rust, Python with venv, and binutils.
# Usage: build.sh [binary|wheel]...    Both by default. $PROFILE names another of Cargo's profiles.
set -euo pipefail
cd "$(dirname "$0")/../.."
glibc=2.17 target=$(uname -m)-unknown-linux-gnu
built=$(realpath -m "${CARGO_TARGET_DIR:-target}")
out=$built/portable
fail() { echo "build.sh: $*" >&2; exit 1; }

python3 -m venv "$built/zig"
"$built/zig/bin/pip" install --quiet --disable-pip-version-check cargo-zigbuild==0.24.1 maturin==1.17.3 ziglang==0.17.1
PATH=$built/zig/bin:$PATH
mkdir -p "$out"

# Fails if the file $1 needs a newer glibc, or a library that is no part of it.
check() {
    local needs newest others
    needs=$(objdump --private-headers "$1")
    newest=$(grep -o 'GLIBC_[0-9.]*[0-9]' <<<"$needs" | sort --version-sort | tail -n 1)
    [ "$(printf '%s\n' "$newest" GLIBC_$glibc | sort --version-sort | tail -n 1)" = GLIBC_$glibc ] || fail "$1 needs $newest"
    others=$(awk '$1 == "NEEDED" && $2 !~ /^(ld-linux|lib(c|dl|m|pthread|rt|util)\.so)/ { print $2 }' <<<"$needs")
    [ -z "$others" ] || fail "$1 needs $others"
    echo "$2 needs only $newest"
}

(($#)) || set -- binary wheel
for product in "$@"; do
    case $product in
    binary)
        profile=${PROFILE:-release}
        cargo zigbuild --quiet --locked --profile "$profile" --target "$target.$glibc"
        strip -o "$out/spadger" "$built/$target/${profile/#dev/debug}/spadger"
        check "$out/spadger" "$out/spadger"
        ;;
    wheel)
        rm -f "$out"/*.whl
        maturin build --quiet --manifest-path python/Cargo.toml --profile "${PROFILE:-python}" --strip \
            --zig --compatibility manylinux_${glibc/./_} --out "$out"
        unpacked=$(mktemp -d)
        python3 -m zipfile --extract "$out"/*.whl "$unpacked"
        check "$unpacked"/spadger/_native*.so "$out"/*.whl
        rm -r "$unpacked"
        ;;
    *) fail "usage: build.sh [binary|wheel]..." ;;
    esac
done
