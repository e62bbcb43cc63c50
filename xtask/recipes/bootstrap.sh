#!/bin/bash
# bootstrap.sh OUT.tar SUITE VARIANT PACKAGE...: a Debian root file system, from this machine's own mirror.
set -euo pipefail
out=$1 suite=$2 variant=$3
shift 3

# shellcheck disable=SC2016 # apt expands these.
mirror=$(apt-get indextargets --format '$(LABEL) $(REPO_URI)' | awk '$1 == "Debian" && NF == 2 && !n++ { print $2 }')
[ -n "$mirror" ] || { echo "apt knows no Debian mirror: run 'apt-get update' on a Debian machine" >&2; exit 1; }
# How this machine reaches that mirror.
apt-config dump | { grep -E '^Acquire::(Check-|https?::Proxy )' || true; } >"$out.apt"

mmdebstrap --quiet --mode=root --variant="$variant" --include="$*" --aptopt="$out.apt" \
  --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
  --skip=cleanup/apt/lists "$suite" "$out" "$mirror"
rm "$out.apt"
