//! How the time and memory for a large or bad exports file grow with its size.

use xtask::lab::Site;

use super::start::{end, in_the_background, time};
use super::{SERVING, pod};
use crate::bench::samples::{Samples, number, timed};
use crate::bench::targets::Targets;

const TURNS: usize = 3;
/// Each file is also read at this fraction of its size.
const FACTOR: usize = 4;
/// Time in step with the size gives a ratio of at most `FACTOR`, and quadratic time one of up to its square.
const MAX_RATIO: f64 = 6.0;
const MAX_MIB: f64 = 64.0;
const BAD_LINES: usize = 100_000;
/// A server that answers only after the reload gives a ratio of about 1.
const MAX_ANSWER_RATIO: f64 = 0.5;
const GOOD_LINE: &str = "/mnt/data 10.9.0.0/24(rw)\n";

struct Input {
    name: &'static str,
    count: usize,
    text: fn(usize) -> String,
    /// What the log of the reload must have, or the file did not go the way that is meant to be measured.
    logged: &'static str,
}

const INPUTS: [Input; 7] = [
    Input {
        name: "clients of one long path",
        count: 500_000,
        text: |count| format!("{}{}\n", "/folder".repeat(140), " x".repeat(count)),
        logged: "pairs of a path and a client",
    },
    Input {
        name: "clients after long default options",
        count: 500_000,
        text: |count| format!("/a -{}{}\n", "rw,".repeat(80), " x".repeat(count)),
        logged: "pairs of a path and a client",
    },
    Input {
        name: "paths with no client",
        count: 1000,
        text: |count| lines(count, |n| format!("/mnt/data/e{n}")),
        logged: "a client is missing",
    },
    Input {
        name: "times -rw on a line",
        count: 250_000,
        text: |count| format!("/a{} x\n", " -rw".repeat(count)),
        logged: "bytes of options",
    },
    Input {
        name: "lines with a bad option",
        count: BAD_LINES,
        text: |count| lines(count, |n| format!("/{n:x} (r)")),
        logged: "bad options",
    },
    Input {
        name: "lines with a bad path",
        count: BAD_LINES,
        text: |count| lines(count, |n| format!("e{n} x")),
        logged: "bad path",
    },
    Input {
        name: "paths with one fsid",
        count: 1000,
        text: |count| lines(count, |n| format!("/mnt/data/e{n} 10.7.{}.{}(fsid=7)", n / 256, n % 256)),
        logged: "reloaded the exports",
    },
];

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|n| line(n) + "\n").collect()
}

#[derive(Default)]
struct Figures {
    reload: Samples,
    /// The slowest `nfsprep exports` during each reload.
    answer: Samples,
    peak_mib: f64,
}

pub fn measure(site: &Site, targets: &mut Targets) {
    site.sh("mkdir /srv/config; cd /srv/share; seq -f e%g 0 1000 | xargs mkdir").ok();
    for input in INPUTS {
        let [small, large] = [input.count / FACTOR, input.count].map(|count| {
            let figures = reloads(site, &input, count);
            let Figures { reload, answer, peak_mib } = &figures;
            println!("{count} {}\n  reload:  {reload}\n  exports: {answer}\n  memory:  {peak_mib:.1} MiB", input.name);
            figures
        });
        targets.judge(
            &format!("time at {FACTOR} times the size"),
            large.reload.median() / small.reload.median(),
            "x",
            MAX_RATIO,
        );
        targets.judge("peak memory", large.peak_mib, " MiB", MAX_MIB);
        if input.count == BAD_LINES {
            let ratio = large.answer.median() / large.reload.median();
            targets.judge("slowest `exports` against the reload", ratio, "x", MAX_ANSWER_RATIO);
        }
    }
}

/// Each turn has a new server, so that it starts from one export and the peak is that of one reload.
fn reloads(site: &Site, input: &Input, count: usize) -> Figures {
    let script =
        pod(site, "large").volume("/srv/config", "/config").script("nfsprep serve --exports-file /config/exports");
    let mut figures = Figures::default();
    for _ in 0..TURNS {
        site.guest.put("/srv/config/exports", GOOD_LINE);
        site.guest.put("/srv/config/next", format!("{GOOD_LINE}{}", (input.text)(count)));
        site.sh("rm -rf /srv/state/*").ok();
        time(site, &in_the_background(&script), SERVING, "/mnt/data");
        // It joins the mount namespace, by which `exports` finds the server, without the cost of `runc exec`.
        let ask = timed("nsenter -m -r -t $pid /nfsprep exports >listed || true; grep -q /mnt/data listed");
        let reload = timed(
            "mv /srv/config/next /srv/config/exports; kill -HUP $pid
             until [[ $(<log) =~ reloaded|'stay as they were' ]]; do read -rt 0.05 -u 9 || true; done",
        );
        let microseconds = number(
            &site.guest,
            &format!(
                "exec 9<> <(:); : >log; rm -f done; pid=$(<pods/large/pid)
                 until [ -e done ]; do {ask}; done >answers & asker=$!
                 {reload}; : >done; wait $asker"
            ),
        );
        figures.reload.add_seconds(microseconds / 1e6);
        figures.answer.add_seconds(number(&site.guest, "sort -n answers | tail -n1") / 1e6);
        let peak_kib = number(&site.guest, "awk '/^VmHWM/ { print $2 }' /proc/$(<pods/large/pid)/status");
        figures.peak_mib = figures.peak_mib.max(peak_kib / 1024.0);
        site.sh("cat log").prints(input.logged);
        end(site, "large");
    }
    figures
}
