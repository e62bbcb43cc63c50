//! The host's own NFS server sets the versions again each time it starts, from its configuration.

use std::path::Path;

use anyhow::Result;

use crate::adapters::nfsd::nfs_conf::{self, NfsConf};
use crate::adapters::nfsd::{self, Versions, host_server};
use crate::engine::{Plan, Step};
use crate::host::Host;
use crate::resources::drop_in::{self, DropIn};
use crate::resources::words::ABSENT;
use crate::settings::Settings;

const DROP_IN: &str = "/etc/nfs.conf.d/nfsprep.conf";

pub fn persist_versions(is_for_the_hosts_server: bool) -> impl Step {
    move |host: &Host, settings: &Settings, plan: &mut Plan| {
        let chooses_its_own = host_server::is_the_server(host, is_for_the_hosts_server)?;
        match settings.versions_to_set(chooses_its_own) {
            Some(wanted) => set_versions(host, settings, wanted, plan),
            None => leave_versions(host, settings, plan),
        }
    }
}

fn set_versions(host: &Host, settings: &Settings, wanted: Versions, plan: &mut Plan) -> Result<()> {
    if !settings.persist && !host_server::is_installed(host)? {
        return Ok(());
    }
    let conf = NfsConf::read(host)?;
    if !conf.has_drop_ins() {
        return warn_of_no_drop_in_support(host, &conf, wanted, plan);
    }
    if settings.persist {
        let section = nfs_conf::section_for(wanted);
        let with_drop_in = NfsConf::read_assuming(host, Some((Path::new(DROP_IN), &section)))?;
        if let Some(file) = with_drop_in.files_that_set_versions().find(|file| *file != Path::new(DROP_IN))
            && with_drop_in.versions() != wanted
        {
            drop_in::warn_of_override(plan, file, "sets other NFS versions", DROP_IN);
        }
        return drop_in::want(host, plan, DROP_IN, &section);
    }
    if conf.versions() != wanted && !nfsd::access(host, None)?.has_owner()? {
        plan.warn(disagreement(&conf, wanted), "Add --persist to make the two agree.");
    }
    Ok(())
}

fn disagreement(conf: &NfsConf, wanted: Versions) -> String {
    let source = if conf.is_read_at_all() { "from nfs.conf" } else { "unless its options say otherwise" };
    format!("when the host's own NFS server starts, it sets the versions to {} {source}, not {wanted}", conf.versions())
}

fn leave_versions(host: &Host, settings: &Settings, plan: &mut Plan) -> Result<()> {
    match drop_in::ours(host, DROP_IN)? {
        Some(text) if settings.persist => plan.want(DropIn { path: DROP_IN.into() }, text, ABSENT),
        Some(_) => plan.warn(
            format!("{DROP_IN} is left from an earlier run, and still sets the versions of the host's own NFS server"),
            "Add --persist to remove it, or name its versions with --nfs-versions to keep it.",
        ),
        None => {}
    }
    Ok(())
}

fn warn_of_no_drop_in_support(host: &Host, conf: &NfsConf, wanted: Versions, plan: &mut Plan) -> Result<()> {
    // A server that runs has been seen to have the wanted versions, wherever it got them.
    if conf.versions() == wanted || !host_server::is_installed(host)? || host_server::is_running(host)? {
        return Ok(());
    }
    let place = match conf.is_read_at_all() {
        true => "under [nfsd] in /etc/nfs.conf",
        false => "in rpc.nfsd's options (on Debian, RPCNFSDOPTS in /etc/default/nfs-kernel-server)",
    };
    let release = conf.release.map(|release| format!(" {release}")).unwrap_or_default();
    plan.warn(
        disagreement(conf, wanted),
        format!("nfs-utils{release} ignores /etc/nfs.conf.d, so --persist cannot help: set them {place}."),
    );
    Ok(())
}
