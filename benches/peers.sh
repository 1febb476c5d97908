#!/usr/bin/env bash
# Fetches NATS, GNU parallel, Dask and HyperQueue into the build folder, builds the ZeroMQ peer, the
# Python package and release 0.2 there, and runs benchmarks beside them.
# It needs Debian or Ubuntu with package lists, python3-venv, iproute2 and libzmq3-dev, and no root.
# Usage: benches/peers.sh [BENCHMARK]...
set -euo pipefail
cd "$(dirname "$0")/.."

peers=$(realpath -m "${CARGO_TARGET_DIR:-target}/peers")
python3 -m venv "$peers"
"$peers/bin/pip" install --quiet --disable-pip-version-check 'dask[distributed]' hyperqueue ./python
cc -O2 -Wall -Wextra -o "$peers/bin/zeromq-peer" benches/fleet/zeromq_peer.c -lzmq
# Unpacked rather than installed, which would start a server on every interface.
for package in nats-server parallel; do
    (cd "$peers" && apt-get download -qq "$package" && dpkg --extract "$package"_*.deb . && rm "$package"_*.deb)
done
if [[ ! -e $peers/bin/spadger-0.2 ]]; then
    cargo install --quiet --locked --git "file://$PWD" --rev ba512af --root "$peers/released" spadger
    ln -s ../released/bin/spadger "$peers/bin/spadger-0.2"
fi
export PATH=$peers/bin:$peers/usr/bin:$peers/usr/sbin:$PATH

echo "$(nproc) cores:$(sed -n '/^model name/{s/.*://p;q}' /proc/cpuinfo)"
for peer in nats-server dask parallel xargs; do
    "$peer" --version | sed -n 1p
done
(($#)) || set -- zeromq speed tails efficiency cliffs soak scale roles commands pipe batches handlers echo stored
exec cargo bench --locked --package spadger --bench fleet -- "$@"
