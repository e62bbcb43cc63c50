//! Kubernetes: a control plane on this machine's loopback, and a guest as its node.

mod node;
mod programs;

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::symlink;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};

use self::programs::Programs;
use super::outcome::must;
use super::{Outcome, quote};
use crate::command::Run;
use crate::{tools, workspace};

const PROGRAMS: &[&str] =
    &["kubernetes-server=1.34", "kubernetes-node=1.34", "kubernetes-client=1.34", "etcd", "kubernetes-helm"];
/// One wait can span a package install beside an emulated kubelet, on a busy machine.
const WAIT_DEADLINE: Duration = Duration::from_secs(1200);

/// A socket in the cluster's folder, so that etcd needs no port. etcd wants its name to look like `host:port`.
const ETCD_URL: &str = "unix://etcd:1";

/// Logs each request of `provision` to `audit.log`.
const AUDIT_POLICY: &str = "---
{apiVersion: audit.k8s.io/v1, kind: Policy, omitStages: [ResponseStarted, ResponseComplete],
    rules: [{level: Metadata, users: ['system:serviceaccount:kube-system:nfsprep-claims']}]}";

/// etcd and an API server with RBAC. Dropping it discards it.
pub struct Cluster {
    programs: Programs,
    api_port: u16,
    _api_port_reservation: Socket,
    admin_token: String,
}

impl Cluster {
    /// With no node and no controller, so that nothing comes of the objects in it.
    #[track_caller]
    pub fn start() -> Cluster {
        let mut cluster = must(Cluster::prepare());
        // The API server exits unless it reaches etcd within 20 seconds, which a busy machine can miss.
        cluster.wait_until("curl -fsS --max-time 10 --unix-socket etcd:1 http://etcd/health");
        cluster.start_api_server();
        cluster
    }

    fn prepare() -> Result<Cluster> {
        tools::debian(&["openssl", "curl"])?;
        let programs = Programs::new(tools::conda("kubernetes", PROGRAMS)?)?;
        let path = |name| programs.path(name);
        symlink(workspace().join("manifests"), path("manifests"))?;
        Command::new("openssl").args(["genrsa", "-out"]).arg(path("accounts.key")).read()?;
        let admin_token = Command::new("openssl").args(["rand", "-hex", "16"]).read()?;
        fs::write(path("tokens"), format!("{admin_token},admin,1,system:masters\n"))?;
        fs::write(path("audit.yaml"), AUDIT_POLICY)?;

        let (reservation, api_port) = reserve_port()?;
        fs::write(path("kubeconfig"), kubeconfig(api_port, &admin_token))?;
        let urls = format!("--listen-client-urls {ETCD_URL} --advertise-client-urls {ETCD_URL}");
        programs.start("etcd", &format!("--unsafe-no-fsync {urls} --listen-peer-urls unix://etcd-peers:1"))?;
        Ok(Cluster { programs, api_port, _api_port_reservation: reservation, admin_token })
    }

    #[track_caller]
    pub fn start_api_server(&mut self) {
        let arguments = format!(
            "--bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {} --cert-dir . --etcd-servers {ETCD_URL}
             --service-cluster-ip-range 10.96.0.0/24 --endpoint-reconciler-type none --allow-privileged
             --token-auth-file tokens --authorization-mode RBAC --service-account-issuer lab
             --audit-policy-file audit.yaml --audit-log-path audit.log
             --service-account-key-file accounts.key --service-account-signing-key-file accounts.key",
            self.api_port
        );
        must(self.programs.start("kube-apiserver", &arguments));
        self.wait_until("kubectl get --raw /readyz; kubectl get ns default");
    }

    pub fn stop_api_server(&mut self) {
        self.programs.stop("kube-apiserver");
    }

    /// The API server's address. `apiserver.crt`, in the folder of `sh`, is its CA.
    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.api_port)
    }

    /// Runs `script` on this machine with bash and `set -e`. It has `kubectl` and `helm` as the cluster's admin, and
    /// a scratch folder in which `manifests` is the checkout's.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Outcome {
        let Programs { bin, folder, .. } = &self.programs;
        let mut bash = Command::new("timeout");
        bash.args(["900", "bash", "-e", "-o", "pipefail", "-c", script]).current_dir(folder).env_clear();
        bash.env("PATH", format!("{}:/usr/bin:/bin", bin.display())).env("HOME", folder.path());
        let output = must(bash.env("KUBECONFIG", folder.path().join("kubeconfig")).output());
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Outcome { script: script.into(), code: output.status.code().unwrap_or(-1), stdout, stderr }
    }

    /// Repeats `condition` until it succeeds, and fails at once if a program of the cluster or its node ends.
    #[track_caller]
    pub fn wait_until(&self, condition: &str) -> Outcome {
        let outcome = Outcome::repeat(WAIT_DEADLINE, || self.sh(condition), |_| !self.programs.ended().is_empty());
        if outcome.code != 0 {
            let ended = self.programs.ended();
            assert!(ended.is_empty(), "{} ended\n{outcome}{}", ended.join(" and "), self.programs.logs());
            panic!("still false after {WAIT_DEADLINE:?}\n{outcome}{}", self.programs.logs());
        }
        outcome
    }

    /// Each request that the account `nfsprep-claims` has made, as `VERB RESOURCE`.
    #[track_caller]
    pub fn requests_of_provision(&self) -> Vec<String> {
        let describe = |line: &str| {
            let request: Value = must(serde_json::from_str(line));
            let parts = ["resource", "subresource"].map(|part| request["objectRef"][part].as_str());
            let resource = Vec::from_iter(parts.into_iter().flatten()).join("/");
            format!("{} {resource}", request["verb"].as_str().unwrap_or_default())
        };
        must(fs::read_to_string(self.programs.path("audit.log"))).lines().map(describe).collect()
    }

    /// Applies objects, given as YAML or JSON.
    #[track_caller]
    pub fn apply(&self, objects: impl ToString) {
        self.sh(&format!("printf %s {} | kubectl apply -f -", quote(&objects.to_string()))).ok();
    }

    /// The objects that `script` prints as YAML, as they are: the API server does not see them.
    #[track_caller]
    pub fn objects(&self, script: &str) -> Vec<Value> {
        let json =
            self.sh(&format!("{script} | kubectl patch --local -f - --type merge -p '{{}}' -o json")).ok().stdout;
        must(serde_json::Deserializer::from_str(&json).into_iter().collect::<Result<_, _>>())
    }

    /// Makes the object `pod` in kube-system, on `node`, and gives the token that a kubelet would get for it.
    #[track_caller]
    pub fn pod_token(&self, pod: &str, account: &str, node: &str) -> String {
        let spec =
            json!({"nodeName": node, "serviceAccountName": account, "containers": [{"name": "a", "image": "a"}]});
        let metadata = json!({"name": pod, "namespace": "kube-system"});
        self.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}));
        let bound = format!("--bound-object-kind Pod --bound-object-name {pod}");
        self.sh(&format!("kubectl -n kube-system create token {account} {bound}")).ok().stdout
    }
}

/// A test that has failed shows the Events, which have each probe that failed and each pod that was deleted.
impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.sh("kubectl get nodes,pods -A; kubectl get events -A --sort-by lastTimestamp"));
        }
    }
}

fn kubeconfig(port: u16, token: &str) -> String {
    let server = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": "apiserver.crt"});
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": server}],
        "users": [{"name": "lab", "user": {"token": token}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
    });
    config.to_string()
}

/// A port that is closed again may be given to the next program that asks the kernel for any. One that stays bound,
/// with `SO_REUSEADDR` and no listener, goes only to a server that asks for it by number.
fn reserve_port() -> Result<(Socket, u16)> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
    let port = socket.local_addr()?.as_socket().context("a TCP socket has an IP address")?.port();
    Ok((socket, port))
}
