//! Containers under runc, set up as a kubelet would.

use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use super::{Guest, Outcome, quote};

/// What a container gets when it is not privileged.
const DEFAULT_CAPABILITIES: &str = "CHOWN DAC_OVERRIDE FSETID FOWNER MKNOD NET_RAW SETGID SETUID SETFCAP SETPCAP \
    NET_BIND_SERVICE SYS_CHROOT KILL AUDIT_WRITE";
const OTHER_CAPABILITIES: &str = "DAC_READ_SEARCH LINUX_IMMUTABLE NET_BROADCAST NET_ADMIN IPC_LOCK IPC_OWNER \
    SYS_MODULE SYS_RAWIO SYS_PTRACE SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG LEASE \
    AUDIT_CONTROL MAC_OVERRIDE MAC_ADMIN SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE";

/// A privileged container with `hostPID` and `hostNetwork`, whose image holds only nfsprep.
#[derive(Clone)]
pub struct Pod<'a> {
    guest: &'a Guest,
    name: String,
    config: Value,
    volumes: Vec<String>,
}

impl Guest {
    pub fn pod(&self) -> Pod<'_> {
        static COUNT: AtomicU32 = AtomicU32::new(1);
        let config = json!({
            "ociVersion": "1.0.2",
            "hostname": "pod",
            "root": {"path": "/lab/image"},
            "process": {
                "user": {"uid": 0, "gid": 0},
                "cwd": "/",
                "env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/", "KUBERNETES_SERVICE_HOST=127.0.0.1"],
                "capabilities": capabilities(&format!("{DEFAULT_CAPABILITIES} {OTHER_CAPABILITIES}")),
            },
            "mounts": [
                {"destination": "/proc", "type": "proc", "source": "proc"},
                {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
                {"destination": "/sys", "type": "sysfs", "source": "sysfs"},
            ],
            "linux": {
                "namespaces": [{"type": "mount"}, {"type": "uts"}, {"type": "ipc"}],
                "resources": {"devices": [{"allow": true, "access": "rwm"}]},
            },
        });
        Pod { guest: self, name: format!("pod{}", COUNT.fetch_add(1, Ordering::Relaxed)), config, volumes: Vec::new() }
    }
}

fn capabilities(names: &str) -> Value {
    let set: Vec<_> = names.split(' ').map(|name| format!("CAP_{name}")).collect();
    json!({"bounding": set, "effective": set, "permitted": set})
}

impl<'a> Pod<'a> {
    /// The container's id. Its cgroup is `/pods/NAME`.
    pub fn name(mut self, name: &str) -> Self {
        self.name = name.into();
        self
    }

    /// Another root file system, such as `/srv/server`.
    pub fn image(self, folder: &str) -> Self {
        self.edit(|config| config["root"]["path"] = folder.into())
    }

    pub fn no_host_pid(self) -> Self {
        self.push("/linux/namespaces", json!({"type": "pid"}))
    }

    pub fn no_host_network(self) -> Self {
        self.push("/linux/namespaces", json!({"type": "network"}))
    }

    pub fn unprivileged(self) -> Self {
        self.edit(|config| {
            config["process"]["capabilities"] = capabilities(DEFAULT_CAPABILITIES);
            config["linux"]["readonlyPaths"] = json!(["/proc/sys", "/proc/fs"]);
        })
    }

    pub fn non_root(self) -> Self {
        self.edit(|config| config["process"]["user"] = json!({"uid": 1000, "gid": 1000}))
    }

    pub fn memory_mib(self, mib: u64) -> Self {
        self.edit(|config| config["linux"]["resources"]["memory"] = json!({"limit": mib << 20, "swap": mib << 20}))
    }

    /// Mounts the guest's `source` at `destination`. A source that is missing is made as a folder.
    pub fn volume(mut self, source: &str, destination: &str) -> Self {
        self.volumes.push(quote(source));
        self.push("/mounts", bind(source, destination))
    }

    pub fn env(self, name: &str, value: &str) -> Self {
        self.push("/process/env", format!("{name}={value}").into())
    }

    /// Changes runc's `config.json` in any other way.
    pub fn edit(mut self, change: impl FnOnce(&mut Value)) -> Self {
        change(&mut self.config);
        self
    }

    pub(super) fn push(self, list: &str, item: Value) -> Self {
        self.edit(|config| config.pointer_mut(list).and_then(Value::as_array_mut).expect("a list").push(item))
    }

    /// Runs `nfsprep ARGUMENTS` to its end.
    #[track_caller]
    pub fn nfsprep(&self, arguments: &str) -> Outcome {
        self.run(&format!("nfsprep {arguments}"))
    }

    /// Runs `command` to its end. It is split into words, and no shell reads it.
    #[track_caller]
    pub fn run(&self, command: &str) -> Outcome {
        Outcome { script: format!("(in {}) {command}", self.name), ..self.guest.sh(&self.script(command)) }
    }

    /// Starts `command` in the background.
    #[track_caller]
    pub fn spawn(&self, command: &str) -> RunningPod<'a> {
        let (name, folder) = (&self.name, self.folder());
        let start = format!(
            "mkdir -p {folder}; rm -f {folder}/{{exit,pid}}
             (set +e; {}; echo $? >{folder}/exit) >{folder}/stdout 2>{folder}/stderr &
             until [ -s {folder}/pid ] || [ -s {folder}/exit ]; do sleep 0.3; done",
            self.script(command)
        );
        self.guest.sh(&start).ok();
        RunningPod { guest: self.guest, name: name.clone(), folder, command: command.into() }
    }

    /// One shell command that runs `command` in this container, for use inside a larger script.
    pub fn script(&self, command: &str) -> String {
        let (name, folder) = (&self.name, self.folder());
        let mut config =
            self.clone().push("/mounts", bind(&format!("{folder}/message"), "/dev/termination-log")).config;
        config["process"]["args"] = shlex::split(command).expect("the command's quotes are balanced").into();
        config["linux"]["cgroupsPath"] = format!("/pods/{name}").into();
        let volumes: String = self.volumes.iter().map(|path| format!("[ -e {path} ] || mkdir -p {path}; ")).collect();
        format!(
            "{{ {volumes}install -D -m666 /dev/null {folder}/message; printf %s {} >{folder}/config.json; \
             runc run --bundle {folder} --pid-file {folder}/pid {name} </dev/null; }}",
            quote(&config.to_string())
        )
    }

    /// What the last run wrote to `/dev/termination-log`.
    #[track_caller]
    pub fn termination_log(&self) -> Outcome {
        self.guest.sh(&format!("cat {}/message", self.folder())).ok()
    }

    fn folder(&self) -> String {
        format!("/lab/pods/{}", self.name)
    }
}

fn bind(source: &str, destination: &str) -> Value {
    json!({"source": source, "destination": destination, "type": "bind", "options": ["rbind"]})
}

/// A container in the background. It runs on when this is dropped.
pub struct RunningPod<'a> {
    guest: &'a Guest,
    pub name: String,
    /// In the guest; holds the files `stdout`, `stderr`, `pid` and, at the end, `exit`.
    pub folder: String,
    command: String,
}

impl RunningPod<'_> {
    /// What it has printed so far. The exit code is 0 while it runs.
    #[track_caller]
    pub fn log(&self) -> Outcome {
        let log = format!("cd {}; cat stdout; cat stderr >&2; [ ! -s exit ] || exit $(<exit)", self.folder);
        Outcome { script: format!("(in {}) {}", self.name, self.command), ..self.guest.sh(&log) }
    }

    /// Waits until it prints `text`, and fails at once if it ends without.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> Outcome {
        let (folder, word) = (&self.folder, quote(text));
        self.guest
            .wait_until(&format!("cd {folder}; cat stdout stderr; grep -qF -e {word} stdout stderr || [ -s exit ]"));
        self.log().prints(text)
    }

    #[track_caller]
    pub fn wait(&self) -> Outcome {
        self.guest.wait_until(&format!("cd {}; cat stdout stderr; [ -s exit ]", self.folder));
        self.log()
    }

    /// Sends a signal such as `TERM` to its first process.
    #[track_caller]
    pub fn signal(&self, signal: &str) {
        self.guest.sh(&format!("kill -{signal} $(<{}/pid)", self.folder)).ok();
    }

    /// Sends SIGKILL to all of its cgroup, as when a pod is deleted, and waits for the end.
    #[track_caller]
    pub fn kill(&self) -> Outcome {
        self.guest.sh(&format!("echo 1 >/sys/fs/cgroup/pods/{}/cgroup.kill", self.name)).ok();
        self.wait()
    }
}
