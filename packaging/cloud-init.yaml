#cloud-config
# Prepares a node at its first boot, and keeps it so. Put the package where your nodes can fetch it.
write_files:
  - path: /etc/nfsprep/config.toml
    content: |
      jobs = ["longhorn", "extras"]
      modules = ["br_netfilter"]
      sysctls = ["net.bridge.bridge-nf-call-iptables=1", "vm.max_map_count>=262144"]
runcmd:
  - [curl, -fsSL, -o, /var/cache/nfsprep.deb, "YOUR_URL_OF_THE_PACKAGE"]
  # The file above stays in the place of the package's own.
  - [dpkg, --force-confold, --install, /var/cache/nfsprep.deb]
  - [systemctl, enable, --now, nfsprep-watch.service]
