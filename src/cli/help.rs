//! What `--help` shows. Every command accepts every setting, since containers share their variables, and shows its own.

use clap::{Args, Command};

use crate::jobs;
use crate::settings::ServeSettings;

const COMMON_SETTINGS: [&str; 2] = ["config", "log-format"];
const PASS_SETTINGS: [&str; 2] = ["timeout", "output"];
/// The settings that `serve` shares with other commands. Its own are the fields of [`ServeSettings`].
const SHARED_WITH_SERVE: [&str; 5] = ["nfs-versions", "lockd-port", "state-dir", "listen", "node-name"];
const SETTINGS: &str =
    "Each setting is also a variable, such as NFSPREP_LOG_FORMAT, and a key of the configuration file.";
const EXIT_CODES: &str = "\
Exit codes:
  0  done and verified, or ready; also a dry run that found changes
  1  failed, refused, or could not tell
  2  bad usage or configuration; nothing was touched
  3  not ready, doctor found a problem, or a reboot is needed";

const SERVE_EXAMPLE: &str = "serve /srv/data --allow 192.168.1.0/24 --prepare";

/// Example command lines, without the leading `nfsprep`.
fn examples(command: &str) -> Vec<String> {
    let examples: &[&str] = match command {
        "nfsprep" => &[SERVE_EXAMPLE, "apply client", "doctor --mount /mnt/data"],
        "apply" => &["apply --dry-run longhorn", "apply host-server --persist", "apply server --nfsd-mount transient"],
        "check" => &["check", "check client --output json"],
        "status" => &["status", "status --output json"],
        "revert" => &["revert --dry-run", "revert extras"],
        "watch" => &["watch client --listen 127.0.0.1:12049", "watch server --nfsd-mount hold --nfs-versions keep"],
        "serve" => &[
            SERVE_EXAMPLE,
            "serve --dry-run --exports-file /etc/nfsprep/exports",
            "serve / --export-root /srv/pi --allow 192.168.1.0/24 --options no_root_squash",
        ],
        "health" => &["health", "health --any", "health --live"],
        "clients" => &["clients", "clients --output json", "clients --evict 192.168.1.23"],
        "exports" => &["exports", "exports --output json", "exports --forget /srv/usb"],
        "hold" => &["hold", "hold --log-format json"],
        "provision" => &[
            "provision /srv/volumes --server 192.168.1.10 --private",
            "provision /data --server nas --export /srv/volumes --provisioner nfsprep/nas",
        ],
        "volumes" => &[
            "volumes /srv/volumes",
            "volumes /srv/volumes --purge shop/uploads",
            "volumes /srv/volumes --republish --dry-run",
        ],
        "ensure-unused" => &["ensure-unused 10.43.0.50", "ensure-unused 10.43.0.50 --log-format json"],
        "doctor" => {
            &["doctor client", "doctor --mount /mnt/data --write", "doctor --server nas --export /srv/pi --netboot"]
        }
        "extras" => &[
            "extras --modules br_netfilter --sysctls net.bridge.bridge-nf-call-iptables=1",
            "extras --extra-packages jq --dry-run",
        ],
        job => return vec![job.to_owned(), format!("{job} --dry-run --output json")],
    };
    examples.iter().map(ToString::to_string).collect()
}

fn settings_of_serve() -> Vec<String> {
    let own = ServeSettings::augment_args(Command::new("serve"));
    own.get_arguments().filter_map(|arg| arg.get_long()).chain(SHARED_WITH_SERVE).map(str::to_owned).collect()
}

fn settings_of(command: &str) -> Vec<String> {
    let of_job = |job: &&jobs::Recipe| [job.settings, job.unrecorded_settings, &PASS_SETTINGS].concat();
    let all_jobs_but = |left_out: &[&str]| -> Vec<&str> {
        jobs::ALL.iter().flat_map(of_job).filter(|key| !left_out.contains(key)).collect()
    };
    let of_serve = if command == "serve" { settings_of_serve() } else { Vec::new() };
    let own = match command {
        "nfsprep" => return Vec::new(),
        "health" | "exports" | "clients" => return vec!["output".to_owned()],
        "serve" => of_serve.iter().map(String::as_str).chain(["output"]).collect(),
        "hold" | "ensure-unused" => Vec::new(),
        "provision" => vec!["private", "provisioner", "listen", "no-claim-metrics"],
        "volumes" => vec!["output"],
        "status" => [&PASS_SETTINGS[..], &["host-root"]].concat(),
        "revert" => [&PASS_SETTINGS[..], &["host-root", "node-name"]].concat(),
        "check" => all_jobs_but(&[]),
        "doctor" => all_jobs_but(&["host-root"]),
        "apply" => [all_jobs_but(&[]), vec!["on-failure"]].concat(),
        "watch" => {
            [all_jobs_but(&["output"]), vec!["interval", "listen", "node-name", "startup-taint", "linger"]].concat()
        }
        name => jobs::ALL.iter().filter(|job| job.name == name).flat_map(of_job).chain(["on-failure"]).collect(),
    };
    own.into_iter().chain(COMMON_SETTINGS).map(str::to_owned).collect()
}

fn heading(command: &str, key: &str) -> String {
    let owners: Vec<_> = jobs::ALL.iter().filter(|job| job.settings.contains(&key)).collect();
    match (command, key, owners.as_slice()) {
        ("serve", "shares" | "allow" | "options" | "exports-file" | "export-root" | "volumes", _) => {
            "Exports".to_owned()
        }
        ("serve", ..) if key != "output" && !COMMON_SETTINGS.contains(&key) => "The server".to_owned(),
        ("watch", "interval" | "listen" | "node-name" | "startup-taint", _) => "Watching".to_owned(),
        (_, "stop-orphans" | "linger", _) => "For load-nfsd".to_owned(),
        (_, _, [job]) => format!("For {}", job.name),
        _ => "Settings".to_owned(),
    }
}

/// Gives each command its examples and hides the settings that it ignores. This is slow, so call it only to show help.
pub fn tailor(mut command: Command) -> Command {
    // `build` propagates the global arguments to the subcommands.
    command.build();
    let footer = format!("`nfsprep COMMAND --help` has a command's own settings.\n\n{EXIT_CODES}");
    with_own_help(command, &footer).mut_subcommands(|command| {
        if command.get_name() == "help" { command } else { with_own_help(command, SETTINGS) }
    })
}

fn with_own_help(command: Command, footer: &str) -> Command {
    let name = command.get_name().to_owned();
    let (own, examples) = (settings_of(&name), examples(&name).join("\n  nfsprep "));
    command.after_help(format!("Examples:\n  nfsprep {examples}\n\n{footer}")).mut_args(|arg| {
        match arg.get_long().map(str::to_owned) {
            Some(key) if arg.is_global_set() => {
                let heading: &str = heading(&name, &key).leak();
                arg.hide(!own.contains(&key)).hide_env(true).help_heading(heading)
            }
            _ => arg,
        }
    })
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::*;
    use crate::cli::Cli;
    use crate::settings::flags::flags_only;

    #[test]
    fn every_example_parses_and_uses_only_what_its_help_shows_and_every_setting_is_shown_somewhere() {
        let (mut top, mut all_help) = (tailor(Cli::command()), String::new());
        for command in top.get_subcommands_mut().filter(|command| command.get_name() != "help") {
            let (name, help) = (command.get_name().to_owned(), command.render_help().to_string());
            let listed = help.split("Examples:").next().unwrap();
            assert!((2..=3).contains(&examples(&name).len()));
            for example in examples(&name) {
                Cli::try_parse_from(format!("nfsprep {example} --threads=9 --force").split(' ')).unwrap();
                assert!(
                    example.split(' ').filter(|word| word.starts_with("--")).all(|flag| listed.contains(flag)),
                    "{example}"
                );
            }
            assert_eq!(listed.contains("--threads"), name == "serve");
            all_help += listed;
        }
        for key in flags_only().get_arguments().filter_map(|arg| arg.get_long()) {
            assert!(all_help.contains(&format!(" --{key}")), "no help shows {key}");
        }
        assert!(top.render_long_help().to_string().lines().count() <= 52);
    }
}
