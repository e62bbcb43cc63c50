//! Kubernetes: a control plane on this machine's loopback, and a guest as its node.

mod node;

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::guest::must;
use super::{Outcome, quote};
use crate::command::{Daemon, Run};
use crate::{tools, workspace};

const PROGRAMS: &[&str] =
    &["kubernetes-server=1.34", "kubernetes-node=1.34", "kubernetes-client=1.34", "etcd", "kubernetes-helm"];
/// One wait can span a package install beside an emulated kubelet, on a busy machine.
const WAIT_DEADLINE: Duration = Duration::from_secs(1200);

/// etcd and an API server with RBAC. Dropping it discards it.
pub struct Cluster {
    controllers: Vec<Daemon>,
    api_server: Option<Daemon>,
    _etcd: Daemon,
    programs: Programs,
    api_port: u16,
    etcd_url: String,
    admin_token: String,
}

/// Where the programs are, and the folder that they run in.
struct Programs {
    bin: PathBuf,
    folder: TempDir,
}

impl Programs {
    fn start(&self, program: &str, arguments: &str) -> Result<Daemon> {
        let log = File::options().create(true).append(true).open(self.folder.path().join(format!("{program}.log")))?;
        Daemon::start(self.bin.join(program), |command| {
            command.args(arguments.split_whitespace()).current_dir(&self.folder).stdout(Stdio::null()).stderr(log)
        })
    }
}

impl Cluster {
    /// With no node and no controller, so that nothing comes of the objects in it.
    #[track_caller]
    pub fn start() -> Cluster {
        let mut cluster = must(Cluster::prepare());
        cluster.start_api_server();
        cluster
    }

    fn prepare() -> Result<Cluster> {
        tools::debian(&["openssl", "curl"])?;
        let programs =
            Programs { bin: tools::conda("kubernetes", PROGRAMS)?, folder: TempDir::with_prefix("nfsprep-cluster-")? };
        let path = |name| programs.folder.path().join(name);
        symlink(workspace().join("manifests"), path("manifests"))?;
        Command::new("openssl").args(["genrsa", "-out"]).arg(path("accounts.key")).read()?;
        let admin_token = Command::new("openssl").args(["rand", "-hex", "16"]).read()?;
        fs::write(path("tokens"), format!("{admin_token},admin,1,system:masters\n"))?;

        let [api_port, etcd_port] = free_ports()?;
        fs::write(path("kubeconfig"), kubeconfig(api_port, &admin_token))?;
        let etcd_url = format!("http://127.0.0.1:{etcd_port}");
        let urls = format!("--listen-client-urls {etcd_url} --advertise-client-urls {etcd_url}");
        let etcd =
            programs.start("etcd", &format!("--unsafe-no-fsync {urls} --listen-peer-urls http://127.0.0.1:0"))?;
        Ok(Cluster {
            controllers: Vec::new(),
            api_server: None,
            _etcd: etcd,
            programs,
            api_port,
            etcd_url,
            admin_token,
        })
    }

    #[track_caller]
    pub fn start_api_server(&mut self) {
        let arguments = format!(
            "--bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {} --cert-dir . --etcd-servers {}
             --service-cluster-ip-range 10.96.0.0/24 --endpoint-reconciler-type none --allow-privileged
             --token-auth-file tokens --authorization-mode RBAC --service-account-issuer lab
             --service-account-key-file accounts.key --service-account-signing-key-file accounts.key",
            self.api_port, self.etcd_url
        );
        self.api_server = Some(must(self.programs.start("kube-apiserver", &arguments)));
        self.wait_until("kubectl get --raw /readyz && kubectl get ns default || { tail kube-apiserver.log; false; }");
    }

    pub fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    /// The API server's address. `apiserver.crt`, in the folder of `sh`, is its CA.
    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.api_port)
    }

    /// Runs `script` on this machine with bash and `set -e`. It has `kubectl` and `helm` as the cluster's admin, and
    /// a scratch folder in which `manifests` is the checkout's.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Outcome {
        let Programs { bin, folder } = &self.programs;
        let mut bash = Command::new("timeout");
        bash.args(["900", "bash", "-e", "-o", "pipefail", "-c", script]).current_dir(folder).env_clear();
        bash.env("PATH", format!("{}:/usr/bin:/bin", bin.display())).env("HOME", folder.path());
        let output = must(bash.env("KUBECONFIG", folder.path().join("kubeconfig")).output());
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Outcome { script: script.into(), code: output.status.code().unwrap_or(-1), stdout, stderr }
    }

    /// Repeats `condition` until it succeeds.
    #[track_caller]
    pub fn wait_until(&self, condition: &str) -> Outcome {
        let outcome = Outcome::first_success(WAIT_DEADLINE, || self.sh(condition));
        let evidence = || self.sh("kubectl get nodes,pods -A; kubectl get events -A --sort-by lastTimestamp");
        assert!(outcome.code == 0, "still false after {WAIT_DEADLINE:?}\n{outcome}{}", evidence());
        outcome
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

fn free_ports() -> Result<[u16; 2]> {
    let (first, second) = (TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?);
    Ok([first.local_addr()?.port(), second.local_addr()?.port()])
}
