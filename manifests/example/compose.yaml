# Serves the exports files of /etc/nfsprep/exports, whose folders lie under /srv. `docker compose up -d`, then `docker compose logs` has the line to mount it with.
services:
  nfs:
    container_name: nfs
    image: nfsprep-server:0.2.0
    command: [serve, --exports-file, /exports, --prepare, --linger, 60s]
    # --prepare loads nfsd and frees port 111 on the host, which it enters through PID 1.
    # With --linger, the kernel serves on while the container restarts, and clients notice nothing.
    privileged: true
    pid: host
    network_mode: host
    read_only: true
    restart: unless-stopped
    stop_grace_period: 30s
    volumes:
      - /etc/nfsprep/exports:/exports:ro
      # With rslave, it follows the disks that the host mounts there.
      - /srv:/srv:rslave
      # With this kept, clients get their locks back after a reboot.
      - state:/var/lib/nfs
    healthcheck:
      test: [CMD, /nfsprep, health]
      interval: 30s
      timeout: 30s
volumes:
  state:
