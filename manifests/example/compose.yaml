# Shares /srv/data with one network. `docker compose up -d`, then `docker compose logs` has the line to mount it with.
services:
  nfs:
    container_name: nfs
    image: nfsprep-server:0.2.0
    command: [serve, /srv/data, --allow, 192.0.2.0/24, --prepare, --linger, 60s]
    # --prepare loads nfsd and frees port 111 on the host, which it enters through PID 1.
    # With --linger, the kernel serves on while the container restarts, and clients notice nothing.
    privileged: true
    pid: host
    network_mode: host
    read_only: true
    restart: unless-stopped
    stop_grace_period: 30s
    volumes:
      - /srv/data:/srv/data
      # With this kept, clients get their locks back after a reboot.
      - state:/var/lib/nfs
    healthcheck:
      test: [CMD, /nfsprep, health]
      interval: 30s
      timeout: 30s
volumes:
  state:
