use std::time::Duration;

use super::faults;
use crate::adapters::rpc::mount::{Access, Export};
use crate::adapters::rpc::portmap::Registration;
use crate::adapters::rpc::{Error, Program, Protocol};
use crate::doctor::checks::{MOUNT, REMOTE_SERVER, SERVICES};
use crate::doctor::facts::mount_trial::{Attempt, MountTrial};
use crate::doctor::facts::survey::{Ping, Survey, Target, Viewpoint};
use crate::report::finding::{Status, judge};

fn answered(service: Registration) -> Ping {
    Ping { service, minor_version: None, outcome: Ok(Duration::from_millis(1)) }
}

fn share() -> Vec<Export> {
    vec![Export { path: "/mnt/nfsshare".into(), clients: vec!["*".into()] }]
}

pub fn v3_server() -> Survey {
    let services = [
        (Program::PORTMAPPER, 4, 111),
        (Program::NFS, 3, 2049),
        (Program::MOUNTD, 3, 32767),
        (Program::LOCKD, 4, 4045),
        (Program::STATD, 1, 32765),
    ];
    let on_both =
        |(program, version, port)| Protocol::BOTH.map(|protocol| Registration { program, version, protocol, port });
    let registrations: Vec<_> = services.into_iter().flat_map(on_both).collect();
    Survey {
        viewpoint: Viewpoint::RemoteClient,
        target: Target::new([192, 0, 2, 1].into()),
        pings: registrations.iter().copied().map(answered).collect(),
        registrations: Ok(registrations),
        exports: Some(Ok(share())),
    }
}

impl Survey {
    pub fn failing(mut self, program: Program, protocols: &[Protocol], error: Error) -> Self {
        for ping in &mut self.pings {
            if ping.service.program == program && protocols.contains(&ping.service.protocol) {
                ping.outcome = Err(error.clone());
            }
        }
        if !self.answers(Program::MOUNTD) {
            self.exports = None;
        }
        self
    }

    pub fn dead(self, program: Program) -> Self {
        self.failing(program, &Protocol::BOTH, Error::Refused)
    }

    pub fn unregistered(mut self, programs: &[Program]) -> Self {
        self.registrations.as_mut().unwrap().retain(|entry| !programs.contains(&entry.program));
        self.pings.retain(|ping| ping.service.program == Program::NFS || !programs.contains(&ping.service.program));
        self.exports = self.exports.take().filter(|_| self.answers(Program::MOUNTD));
        self
    }

    pub fn without_portmapper(self, error: Error) -> Self {
        let rest = self.unregistered(&[Program::PORTMAPPER, Program::MOUNTD, Program::LOCKD, Program::STATD]);
        Self { registrations: Err(error), ..rest }
    }

    pub fn with_v4(mut self) -> Self {
        self.pings.push(answered(Registration {
            program: Program::NFS,
            version: 4,
            protocol: Protocol::Tcp,
            port: 2049,
        }));
        self
    }
}

#[test]
fn each_fault_of_a_server_has_its_finding() {
    let no_nfs = || v3_server().dead(Program::NFS).unregistered(&[Program::NFS]);
    for (survey, expected) in [
        (v3_server(), ""),
        (no_nfs().with_v4().without_portmapper(Error::Refused), ""),
        (no_nfs().with_v4().unregistered(&[Program::MOUNTD, Program::LOCKD]), ""),
        (v3_server().with_v4().without_portmapper(Error::TimedOut), "warning portmapper"),
        (v3_server().without_portmapper(Error::Refused), "problem portmapper"),
        (no_nfs().without_portmapper(Error::Refused), "problem portmapper, problem nfs-versions"),
        (no_nfs().unregistered(&[Program::MOUNTD]), "problem only-portmapper, problem nfs-versions"),
        (v3_server().unregistered(&[Program::NFS, Program::MOUNTD]), "problem only-portmapper"),
        (v3_server().unregistered(&[Program::NFS, Program::LOCKD]), "problem nfs-registered"),
        (v3_server().unregistered(&[Program::MOUNTD]), "problem exports"),
        (v3_server().unregistered(&[Program::LOCKD]), "warning lock-services"),
        (v3_server().dead(Program::MOUNTD), "problem dead-registration"),
        (v3_server().failing(Program::MOUNTD, &[Protocol::Udp], Error::TimedOut), "warning dead-registration"),
        (Survey { exports: Some(Ok(Vec::new())), ..v3_server() }, "warning exports"),
        (Survey { exports: Some(Err(Error::TimedOut)), ..v3_server() }, "could-not-tell exports"),
    ] {
        let findings: Vec<_> = [SERVICES, REMOTE_SERVER].into_iter().flat_map(|table| judge(table, &survey)).collect();
        assert_eq!(faults(&findings), expected, "{findings:#?}");
    }
}

#[test]
fn an_ok_quotes_no_failure() {
    let v4_only = || v3_server().dead(Program::NFS).unregistered(&[Program::NFS]).with_v4();
    let mut off_the_list = v3_server().with_v4();
    let v4 = off_the_list.pings.last().unwrap().clone();
    off_the_list.pings.push(Ping { minor_version: Some(1), outcome: Err(Error::Denied), ..v4 });
    for (survey, error) in [
        (off_the_list, Error::Denied),
        (v4_only().without_portmapper(Error::Denied), Error::Denied),
        (v3_server().failing(Program::NFS, &[Protocol::Udp], Error::TimedOut), Error::TimedOut),
    ] {
        let mut oks = judge(SERVICES, &survey);
        oks.retain(|finding| finding.verdict.status == Status::Ok);
        assert!(oks.iter().any(|finding| finding.id == "nfs-versions"));
        assert!(!format!("{oks:?}").contains(&error.to_string()), "{oks:#?}");
    }
}

#[test]
fn a_refusal_counts_only_from_a_reserved_port() {
    let reserved = |access| Some(Ok(Attempt { access, from_reserved_port: true }));
    let unreserved = |access| Some(Ok(Attempt { access, from_reserved_port: false }));
    for (path, v3, v4, expected, cure) in [
        ("/mnt/nfsshare", unreserved(Access::Granted), None, "", ""),
        ("/mnt/nfsshare", unreserved(Access::Denied), None, "could-not-tell mount-v3", "sudo"),
        ("/mnt/nfsshare/a", reserved(Access::Denied), None, "problem mount-v3", "is on the export's list"),
        ("/mnt/nfsshare2", reserved(Access::Denied), None, "problem mount-v3", "not exported"),
        ("/", reserved(Access::Denied), None, "problem mount-v3", "real path, such as /mnt/nfsshare"),
        ("/", unreserved(Access::Denied), None, "could-not-tell mount-v3", "real path, such as /mnt/nfsshare"),
        ("/", reserved(Access::Denied), reserved(Access::Granted), "warning mount-v3", "/mnt/nfsshare"),
        ("/a", None, reserved(Access::NoSuchPath), "problem mount-v4", "fsid=0"),
        ("/a", None, unreserved(Access::NoSuchPath), "could-not-tell mount-v4", "sudo"),
        ("/a", None, reserved(Access::WrongSecurity), "could-not-tell mount-v4", "sec="),
        ("/a", Some(Err(Error::TimedOut)), None, "could-not-tell mount-v3", "log"),
    ] {
        let findings = judge(
            MOUNT,
            &MountTrial { path: path.into(), listed: share(), own_address: Some([192, 0, 2, 7].into()), v3, v4 },
        );
        assert_eq!(faults(&findings), expected, "{findings:#?}");
        assert!(findings[0].verdict.cure.as_deref().unwrap_or_default().contains(cure), "{findings:#?}");
    }
}

#[test]
fn only_a_client_that_is_not_on_the_list_is_told_to_join_it() {
    let (on_it, not_on_it, unknown) = ("this client is on", "add this client's address, 192.0.2.7, to", "check that");
    for (clients, expected) in [
        ("", on_it),
        ("192.0.2.7", on_it),
        ("nas 192.0.2.0/24", on_it),
        ("192.0.0.0/255.255.0.0", on_it),
        ("192.0.2.8 192.0.3.0/24 2001:db8::/32", not_on_it),
        ("192.0.2.8 *.lan", unknown),
    ] {
        let listed =
            vec![Export { path: "/a".into(), clients: clients.split_whitespace().map(str::to_owned).collect() }];
        let v3 = Some(Ok(Attempt { access: Access::Denied, from_reserved_port: true }));
        let trial = MountTrial { path: "/a/b".into(), listed, own_address: Some([192, 0, 2, 7].into()), v3, v4: None };
        let cure = judge(MOUNT, &trial).remove(0).verdict.cure.unwrap();
        assert!(cure.starts_with(expected), "{clients}: {cure}");
    }
}

#[test]
fn a_cure_fits_where_the_user_stands() {
    let no_nfs = || v3_server().dead(Program::NFS).unregistered(&[Program::NFS, Program::MOUNTD]);
    let broken = [
        no_nfs(),
        no_nfs().without_portmapper(Error::BadReply("noise".into())),
        v3_server().unregistered(&[Program::NFS]),
        v3_server().unregistered(&[Program::LOCKD]),
        v3_server().dead(Program::MOUNTD),
    ];
    for (viewpoint, misfits) in [
        (Viewpoint::ContainerNode, ["doctor server", "systemctl", "apt-get"]),
        (Viewpoint::HostServer { is_installed: false }, ["doctor server", "rpcbind`", "pod"]),
    ] {
        for survey in broken.clone().map(|survey| Survey { viewpoint, ..survey }) {
            let findings = [SERVICES, REMOTE_SERVER].into_iter().flat_map(|table| judge(table, &survey));
            for cure in findings.filter_map(|finding| finding.verdict.cure) {
                assert!(!misfits.iter().any(|misfit| cure.contains(misfit)), "{viewpoint:?}: {cure}");
            }
        }
    }
}
