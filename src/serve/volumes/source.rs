//! The settings of `serve --volumes`.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;

use crate::adapters::exports::{clients, words};
use crate::adapters::nfsd::upcalls::{Options, flags};
use crate::adapters::serve_socket::AllowedClient;
use crate::problem::Problem;
use crate::settings::ServeSettings;

const NOBODY: u32 = 65_534;
/// Each flag that an option sets, and its opposite clears.
const SWITCHES: [(&str, &str, u32); 5] = [
    ("ro", "rw", flags::READ_ONLY),
    ("async", "sync", flags::ASYNC),
    ("insecure", "secure", flags::ANY_PORT),
    ("root_squash", "no_root_squash", flags::ROOT_SQUASH),
    ("all_squash", "no_all_squash", flags::ALL_SQUASH),
];
/// These say what holds anyway, or mean nothing to NFSv4.
const WITHOUT_EFFECT: [&str; 4] = ["no_subtree_check", "wdelay", "no_wdelay", "sec=sys"];

#[derive(Clone, Debug)]
pub struct VolumeSource {
    pub folder: PathBuf,
    /// `None` admits every address.
    networks: Option<Vec<IpNet>>,
    pub options: Options,
}

impl VolumeSource {
    pub fn new(folder: &Path, settings: &ServeSettings) -> Result<Self> {
        ensure!(
            settings.shares.is_empty() && settings.exports_file.is_empty() && settings.export_root.is_none(),
            Problem::new(
                "a server of private volumes takes no other export",
                "Leave out the paths, --exports-file and --export-root, or run a second server in a network of its own."
            )
        );
        let network = |client: &String| {
            let cause = format!("with --volumes, --allow takes no name, such as {client}");
            clients::network(client).context(Problem::new(cause, "Give addresses, networks or *."))
        };
        let networks: Vec<IpNet> = settings.allow.iter().filter(|it| *it != "*").map(network).collect::<Result<_>>()?;
        let is_open = networks.len() < settings.allow.len() || networks.is_empty();
        let given = words::options(&settings.options.join(",")).map_err(|rule| anyhow::anyhow!("--options: {rule}"))?;
        Ok(Self { folder: folder.to_owned(), networks: (!is_open).then_some(networks), options: options(&given)? })
    }

    pub fn admits(&self, address: IpAddr) -> bool {
        self.networks.as_ref().is_none_or(|all| all.iter().any(|network| network.contains(&address)))
    }

    /// As `nfsprep exports` shows them.
    pub fn clients(&self) -> Vec<AllowedClient> {
        let word =
            |(set, cleared, flag): (&str, &str, u32)| if self.options.flags & flag == 0 { cleared } else { set }.into();
        let options = SWITCHES[..4].iter().map(|it| word(*it)).collect::<Vec<String>>();
        let names =
            self.networks.as_ref().map_or(vec!["*".to_owned()], |all| all.iter().map(IpNet::to_string).collect());
        names.into_iter().map(|client| AllowedClient { client, options: options.clone() }).collect()
    }
}

/// Root is not squashed unless that is asked for: a volume is all its tenant's, and holds root to its size.
fn options(given: &[String]) -> Result<Options> {
    let mut options = Options { flags: flags::NO_SUBTREE_CHECK, anonymous: (NOBODY, NOBODY) };
    let id = |text: &str| text.parse::<i64>().map(|id| id as u32);
    for option in given {
        let switch = SWITCHES.into_iter().find(|(set, cleared, _)| option == set || option == cleared);
        match (switch, option.split_once('=')) {
            (Some((set, _, flag)), _) if option == set => options.flags |= flag,
            (Some((.., flag)), _) => options.flags &= !flag,
            (_, Some(("anonuid", value))) => options.anonymous.0 = id(value)?,
            (_, Some(("anongid", value))) => options.anonymous.1 = id(value)?,
            _ if option == "security_label" => options.flags |= flags::SECURITY_LABEL,
            _ if WITHOUT_EFFECT.contains(&option.as_str()) => {}
            _ => bail!(Problem::new(
                format!("private volumes cannot have the option {option}"),
                "Give only ro, async, insecure, root_squash, all_squash, anonuid, anongid and security_label."
            )),
        }
    }
    Ok(options)
}
