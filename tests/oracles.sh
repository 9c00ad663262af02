#!/usr/bin/env bash
# Gets the simulators that the tests compare sidelab with, and a browser, if missing. Users need only GHDL, for VHDL.
# Without root, they go into the folder $1, whose bin the caller has put on the PATH.
set -euo pipefail

missing=
for tool in verilator iverilog g++ ghdl chromium; do
    command -v $tool >/dev/null || missing+=" $tool"
done
[ -n "$missing" ] || exit 0

conda=$(command -v micromamba || command -v mamba || command -v conda || true)
if command -v apt-get >/dev/null && { [ "$(id -u)" = 0 ] || [ -z "$conda" ]; }; then
    [ "$(id -u)" = 0 ] && as_root=env || as_root=sudo
    $as_root apt-get update -qq
    $as_root DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $missing
elif [ "$missing" = " chromium" ]; then
    echo "The tests of the reports' plots need Chromium, and are skipped without it." >&2
elif [ -n "$conda" ]; then
    "$conda" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge verilator iverilog gxx
    if ! command -v ghdl >/dev/null; then
        # conda-forge has no GHDL, but Debian's can be unpacked anywhere.
        mkdir -p "$1/ghdl/lists/partial" "$1/ghdl/archives/partial"
        apt=(apt-get -qq -o Dir::State::Lists="$1/ghdl/lists" -o Dir::Cache="$1/ghdl" -o Debug::NoLocking=1)
        "${apt[@]}" update
        "${apt[@]}" install -y --download-only --no-install-recommends ghdl-mcode
        for package in "$1"/ghdl/archives/*.deb; do dpkg -x "$package" "$1/ghdl"; done
        cat >"$1/bin/ghdl" <<END
#!/bin/sh
export GHDL_PREFIX="$1/ghdl/usr/lib/ghdl/mcode/vhdl" LD_LIBRARY_PATH="$1/ghdl/usr/lib/$(uname -m)-linux-gnu"
exec "$1/ghdl/usr/bin/ghdl-mcode" "\$@"
END
        chmod +x "$1/bin/ghdl"
    fi
else
    echo "The tests need$missing. Install that, or micromamba, which this script then uses." >&2
    exit 1
fi
