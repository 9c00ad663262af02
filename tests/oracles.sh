#!/usr/bin/env bash
# Gets the simulators that the tests compare sidelab with, unless they are there. Users never need them.
# Without root, they go into the folder $1, whose bin the caller has put on the PATH.
set -euo pipefail

missing=
for tool in verilator iverilog g++; do
    command -v $tool >/dev/null || missing+=" $tool"
done
[ -n "$missing" ] || exit 0

conda=$(command -v micromamba || command -v mamba || command -v conda || true)
if command -v apt-get >/dev/null && { [ "$(id -u)" = 0 ] || [ -z "$conda" ]; }; then
    [ "$(id -u)" = 0 ] && as_root=env || as_root=sudo
    $as_root apt-get update -qq
    $as_root DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $missing
elif [ -n "$conda" ]; then
    "$conda" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge verilator iverilog gxx
else
    echo "The tests need$missing. Install that, or micromamba, which this script then uses." >&2
    exit 1
fi
