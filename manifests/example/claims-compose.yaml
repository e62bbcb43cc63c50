# Private volumes for a cluster's claims, from /srv/claims of a NAS. It has a network of its own and the port 2050, so any
# other NFS server of the NAS runs on. It needs the variable SERVER, the NAS's address.
name: nfsprep-claims
x-common: &common
  image: nfsprep-server:0.2.0
  read_only: true
  restart: unless-stopped
# With `create_host_path: false`, nothing starts beneath a disk that is not mounted.
x-volumes: &volumes {type: bind, source: /srv/claims/volumes, target: /volumes, bind: {create_host_path: false}}
services:
  # It has the network, and keeps the kernel serving while `nfs` restarts.
  hold:
    <<: *common
    command: [hold]
    cap_add: [SYS_ADMIN]
    security_opt: [apparmor=unconfined]
    ports: ["2050:2049"]
  nfs:
    <<: *common
    command: [serve, --volumes=/volumes, --linger=60s]
    # Only a privileged container may use loop devices.
    privileged: true
    network_mode: service:hold
    stop_grace_period: 30s
    volumes:
      - *volumes
      - {type: bind, source: /srv/claims/state, target: /var/lib/nfs, bind: {create_host_path: false}}
    healthcheck:
      test: [CMD, /nfsprep, health]
      interval: 30s
      timeout: 30s
  provision:
    <<: *common
    command: [provision, /volumes, --private, "--server=${SERVER:?set SERVER to the address of this NAS}"]
    cap_drop: [ALL]
    network_mode: host
    environment: {KUBECONFIG: /kubeconfig}
    volumes:
      - *volumes
      - {type: bind, source: /srv/claims/kubeconfig, target: /kubeconfig, read_only: true, bind: {create_host_path: false}}
