# As compose.override.yaml, this swaps the image of ehough/docker-nfs-server for nfsprep's. Your variables, exports,
# volumes and ports stay. Change `nfs` to the name of your service.
services:
  nfs:
    image: nfsprep-server:0.2.0
    command: [serve]
    privileged: true
    stop_grace_period: 30s
    # lockd, which NFSv3 clients need for their locks.
    ports: ["4045:4045", "4045:4045/udp"]
    volumes:
      # With this kept, clients get their locks back after a restart.
      - nfs-state:/var/lib/nfs
    healthcheck:
      test: [CMD, /nfsprep, health]
      interval: 30s
      timeout: 30s
volumes:
  nfs-state:
