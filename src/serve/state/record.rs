//! `serve.json`: which `serve` ran the server last.

use serde::{Deserialize, Serialize};

use crate::serve::config::{Config, Ports};
use crate::serve::daemons::ports;

const MAX_RETIRED: usize = 32;

/// Written by each `serve` once it serves.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// The name of its control socket, where a successor asks for a hand-over.
    pub socket: Option<String>,
    pub pod: Option<String>,
    pub ports: Option<Ports>,
    /// The `ports` that its NFS versions actually use. They are freed for a successor at the hand-over.
    pub held_ports: Vec<u16>,
    /// lockd's actual ports. An NFSv3 mount on the node keeps lockd on them, whatever is configured later.
    pub lockd: Option<[u16; 2]>,
    /// The pods that have been succeeded, newest first.
    pub retired: Vec<String>,
}

impl Record {
    pub const FILE: &str = "serve.json";

    /// The record of the next `serve`. With `retires`, this record's pod never takes over again, even if it crashed
    /// instead of handing over.
    pub fn followed_by(self, socket: &str, pod: Option<&str>, config: &Config, retires: bool) -> Self {
        let earlier = self.pod.into_iter().filter(|_| retires).chain(self.retired);
        let retired = earlier.filter(|earlier| Some(earlier.as_str()) != pod).take(MAX_RETIRED).collect();
        Self {
            socket: Some(socket.to_owned()),
            pod: pod.map(str::to_owned),
            ports: Some(config.ports),
            held_ports: ports::needs(config).iter().map(|need| need.port).collect(),
            lockd: self.lockd,
            retired,
        }
    }

    /// The record after a stop, when there is no server to contact and no pod to retire.
    pub fn ended(self) -> Self {
        Self { socket: None, pod: None, ports: None, held_ports: Vec::new(), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_fuzzed_record_retires_the_pod_that_follows_it() {
        let config = &Config::with("").unwrap();
        let sound =
            Record::default().followed_by("s", Some("a"), config, true).followed_by("s", Some("b"), config, true);
        crate::fuzz::mutations(&[&serde_json::to_string(&sound).unwrap()], |text| {
            let next =
                serde_json::from_str::<Record>(text).unwrap_or_default().followed_by("t", Some("a"), config, true);
            assert!(!next.retired.contains(&"a".to_owned()) && next.retired.len() <= MAX_RETIRED, "{next:?}");
            assert_eq!(serde_json::from_str::<Record>(&serde_json::to_string(&next).unwrap()).unwrap(), next);
        });
    }

    #[test]
    fn a_pod_is_retired_by_its_successor_and_not_by_its_own_restart_or_by_the_pod_that_resumes() {
        let config = &Config::with("").unwrap();
        let mut record = Record::default();
        for (pod, retires, retired) in
            [("a", true, ""), ("a", true, ""), ("b", true, "a"), ("a", false, ""), ("b", true, "a"), ("c", true, "b a")]
        {
            record = record.followed_by("socket", Some(pod), config, retires);
            assert_eq!(record.retired.join(" "), retired, "after {pod}");
        }
    }
}
