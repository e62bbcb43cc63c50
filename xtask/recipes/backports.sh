#!/bin/bash
# backports.sh OUT.tar PARENT.tar: the same root file system, whose apt takes the kernel from Debian's backports.
set -euo pipefail
out=$1 parent=$2 added=$1.added

read -r _ mirror suite _ <<<"$(tar -xOf "$parent" ./etc/apt/sources.list)"
mkdir -p "$added"/etc/apt/{sources.list.d,preferences.d}
echo "deb $mirror $suite-backports main" >"$added/etc/apt/sources.list.d/backports.list"
printf '%s\n' 'Package: linux-*' "Pin: release n=$suite-backports" 'Pin-Priority: 500' >"$added/etc/apt/preferences.d/kernel"

cp "$parent" "$out"
tar -rf "$out" -C "$added" ./etc
rm -r "$added"
