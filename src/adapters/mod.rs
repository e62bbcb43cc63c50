//! Each adapter speaks one outside protocol, and knows nothing of jobs.

pub mod addresses;
pub mod exports;
pub mod fstab;
pub mod http;
pub mod inotify;
pub mod iscsi;
pub mod kubernetes;
mod kubernetes_client;
pub mod lockd;
pub mod modules;
mod netlink;
pub mod nfs_mounts;
pub mod nfsd;
pub mod packages;
pub mod prometheus;
pub mod resolver;
pub mod rpc;
pub mod rpcbind;
pub mod serve_socket;
pub mod statd;
pub mod systemd;
pub mod tcp_connections;
pub mod tcp_counters;
pub mod tickle;
pub mod volumes;
