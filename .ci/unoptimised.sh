#!/usr/bin/env bash
# Prints settings for Cargo's --config that leave Spadger's own crates unoptimised in the dev profile.
# A build that is run once then takes a third of the time, and still shares the tests' dependencies.
set -euo pipefail
cargo metadata --format-version 1 --no-deps --manifest-path "$(dirname "$0")/../Cargo.toml" |
    jq -r '.packages[] | "profile.dev.package.\(.name) = { opt-level = 0, debug = false }"'
