//! Finding who holds port 111, on a crowded node and while its holder dies.

use xtask::lab::{Guest, Image};

use crate::node::{PORT_111, hold};

#[test]
fn the_holder_is_found_in_any_table_among_many_pages_of_sockets() {
    let guest = Guest::start(Image::Debian12Nfs);
    guest.nfsprep("disable-host-rpcbind").ok();
    for (table, kind) in [
        ("tcp", "AF_INET, SOCK_STREAM"),
        ("tcp6", "AF_INET6, SOCK_STREAM"),
        ("udp", "AF_INET, SOCK_DGRAM"),
        ("udp6", "AF_INET6, SOCK_DGRAM"),
    ] {
        // Rows are in the order of a hash, so the crowd is made to fit: all that would come after port 111 is closed.
        let crowd = format!(
            "held = {{port: socket({kind}) for port in [111, *range(20000, 20900)]}}
for port, one in held.items():
    one.bind(('', port))
    if one.type == SOCK_STREAM: one.listen()
ports = [int(row.split()[1][-4:], 16) for row in open('/proc/net/{table}').readlines()[1:]]
for port in ports[ports.index(111) + 1:]:
    if port in held: held[port].close()
print(ports.index(111), 'rows come first')"
        );
        hold(&guest, &crowd, 999);
        guest.nfsprep("check disable-host-rpcbind").exits(3).prints("the host's python3 (PID ");
        guest.sh("cat held >>rows; kill $(<holder)").ok();
        guest.wait_until(&format!("! {PORT_111} | grep ."));
    }
    // A page has about 27 rows, and the hash differs from boot to boot.
    guest.sh("cat rows; awk '/rows/ && $1 > 60 { deep++ } END { exit !deep }' rows").ok();
}

mod slow {
    use super::*;

    #[test]
    fn a_socket_that_outlasts_its_process_by_a_minute_is_waited_for() {
        let guest = Guest::start(Image::Debian12Nfs);
        guest.nfsprep("disable-host-rpcbind").ok();
        // A descriptor on its way through a Unix socket is open, and in no process.
        let in_flight = "port = create_server(('', 111)); pair = socketpair(); send_fds(pair[0], [b'x'], [port.fileno()]); port.close()";
        hold(&guest, in_flight, 75);
        guest.sh("ss -Hlntp 'sport = :111'").ok().prints(":111").lacks("python");
        guest.nfsprep("disable-host-rpcbind --timeout 3s").exits(1).prints("that no process holds");
        guest.nfsprep("disable-host-rpcbind").ok().prints("free");
        guest.sh(PORT_111).ok().is("");
    }
}
