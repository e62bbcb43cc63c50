#!/bin/bash
# nfs-programs.sh OUT.tar ARCHITECTURE TRIPLET: all of the server image but nfsprep, from Debian 13's packages.
# The packages are unpacked and read, and none of their programs runs, so this needs neither root nor binfmt.
set -euo pipefail
out=$1 architecture=$2 libraries=usr/lib/$3
work=$out.work

programs=(rpcbind exportfs rpc.mountd rpc.statd nfsdcld rpc.idmapd rpc.svcgssd mke2fs e2fsck)
# No program's header names these: they are loaded, or read, while it runs.
also=(
  "$libraries"/libnfsidmap/{nsswitch,static}.so "$libraries/libgcc_s.so.1"
  etc/{netconfig,protocols,rpc,services}
  etc/{debian_version,os-release}
)

# An apt of its own, which takes from this machine's only the mirrors and the way to reach them.
mirror() { apt-get indextargets --format "\$(LABEL) \$(REPO_URI)" | awk -v label="$1" '$1 == label && !n++ { print $2 }'; }
mkdir -p "$work"/{apt/{lists,archives}/partial,apt/none,unpacked,root}
signed='[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]'
cat >"$work/apt/sources.list" <<END
deb $signed $(mirror Debian) trixie main
deb $signed $(mirror Debian-Security) trixie-security main
END
apt-config dump | { grep -E '^Acquire::(Check-|https?::Proxy )' || true; } >"$work/apt/apt.conf"
cat >>"$work/apt/apt.conf" <<END
Dir::Etc { main "/dev/null"; parts "$work/apt/none"; sourcelist "$work/apt/sources.list"; sourceparts "$work/apt/none"; };
Dir::Etc::preferencesparts "$work/apt/none";
Dir::State "$work/apt"; Dir::State::status "/dev/null"; Dir::Cache "$work/apt";
APT { Architecture "$architecture"; Architectures "$architecture"; Install-Recommends "false"; Sandbox::User "$(id -un)"; };
Acquire::Languages "none";
END
APT_CONFIG=$work/apt/apt.conf apt-get -qq --error-on=any update
APT_CONFIG=$work/apt/apt.conf apt-get -qq --yes --download-only install base-files netbase rpcbind nfs-kernel-server e2fsprogs

declare -A package_of used
cd "$work/unpacked"
for package in "$work"/apt/archives/*.deb; do
  files=$(dpkg-deb --vextract "$package" .)
  while read -r file; do package_of[$file]=$package; done <<<"$files"
done

# take FILE: copies it into the image, with what it links to and the libraries that it needs.
take() {
  local file=$1 needs='' needed
  [ ! -e "../root/$file" ] && [ ! -L "../root/$file" ] || return 0
  cp --parents --no-dereference --preserve=mode,timestamps "$file" ../root
  used[${package_of[./$file]}]=yes
  if [ -L "$file" ]; then
    needs=$(realpath --relative-to=. "$file")
  elif [ "$(head -c4 "$file" | tr -dc '[:upper:]')" = ELF ]; then
    needs=$(readelf --wide --dynamic --program-headers "$file" |
      sed -nE "s,.*\(NEEDED\).*\[(.*)\],$libraries/\1,p; s,.*interpreter: (.*)\],usr\1,p")
  fi
  for needed in $needs; do take "$needed"; done
}
for file in "${programs[@]/#/usr/sbin/}" "${also[@]}"; do take "$file"; done

# Each package's terms, with the licences that they refer to, and the list in which a scanner finds its version.
mkdir -p ../root/var/lib/dpkg
for package in $(printf '%s\n' "${!used[@]}" | sort); do
  cp --parents --dereference "usr/share/doc/$(dpkg-deb --field "$package" Package)/copyright" ../root
  dpkg-deb --field "$package" | sed '/^Package:/a Status: install ok installed'
  echo
done >../root/var/lib/dpkg/status
for licence in usr/share/common-licenses/*; do
  if grep -rqF "$licence" ../root/usr/share/doc; then take "$licence"; fi
done

# What the packages' own scripts would have done.
cd ../root
for folder in usr/{lib*,sbin}; do ln -s "$folder" .; done
mkdir -p dev proc run sys tmp var/lib/nfs
ln -s ../run var/run
# Kerberos keeps its replay cache here, and `serve` mounts a tmpfs on /run even if the root is read-only.
ln -s ../run var/tmp
cat >etc/passwd <<'END'
root:x:0:0:root:/:/usr/sbin/nologin
_rpc:x:100:65534::/run/rpcbind:/usr/sbin/nologin
statd:x:101:65534::/var/lib/nfs:/usr/sbin/nologin
nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin
END
printf '%s\n' root:x:0: nogroup:x:65534: nobody:x:65534: >etc/group
printf '%s\n' 'passwd: files' 'group: files' 'hosts: files dns' 'netgroup: files' >etc/nsswitch.conf
chmod -R go-w,a+rX .
chmod 1777 tmp

tar -cf "$out" --owner=0 --group=0 --numeric-owner --sort=name .
cd /
rm -r "$work"
