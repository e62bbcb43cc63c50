//! `cargo xtask demo`: the main job, from a host whose rpcbind is in the way to a client that writes.

use anyhow::{Result, ensure};
use xtask::lab::{Guest, Image};

const SERVER: &str = "server --nfsd-mount transient --lockd-port 4045";

pub fn run() -> Result<()> {
    println!("Booting a throwaway Debian 12 guest. nfsprep runs only there.");
    let guest = Guest::start(Image::Debian12Nfs);
    let pod = guest.pod().volume("/srv/state", "/var/lib/nfs");
    let on_host = |title, script| show(&guest, title, script, script);
    let in_pod = |title, command: &str| show(&guest, title, command, &pod.script(command));

    on_host("The host's own rpcbind holds port 111, which a server pod needs", "ss -Hlntp 'sport = :111'")?;
    in_pod(
        "Prepare the node, from a privileged container that holds only nfsprep",
        &format!("nfsprep apply {SERVER}"),
    )?;
    in_pod("A second run has nothing to do", &format!("nfsprep apply {SERVER}"))?;
    println!("\n# Starting an NFS server in another container");
    let server = guest.nfs_server().start();
    on_host("It is registered, and exports its share", "rpcinfo -p 127.0.0.1; showmount -e 127.0.0.1")?;
    on_host("A client mounts it over NFSv3 and writes under a lock", "nfs-round-trip")?;
    println!("\n# Stopping the server");
    server.kill();
    on_host("Give the node back as it was", "nfsprep revert")?;
    println!("\nDone. The guest is discarded.");
    Ok(())
}

fn show(guest: &Guest, title: &str, command: &str, script: &str) -> Result<()> {
    println!("\n# {title}\nnode1$ {command}");
    let status = guest.command(script).status()?;
    ensure!(status.success(), "`{command}` failed in the guest ({status})");
    Ok(())
}
