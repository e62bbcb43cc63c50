//! A bare host on which every folder exists, with a server that follows it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use crate::host::mounts::MountInfo;
use crate::problem::Problem;
use crate::serve::exports::bare_folders::BareFolder;
use crate::serve::exports::compare::{Comparison, Outcome, Trigger};
use crate::serve::exports::handles::IssuedHandles;
use crate::serve::exports::layout::Layout;
use crate::serve::exports::mount_tables::MountTables;
use crate::serve::exports::observed::{Departures, Observed};
use crate::serve::exports::plan::{Ailing, Applied, Step, plan};
use crate::serve::exports::remembered::Remembered;
use crate::serve::exports::source::Source;
use crate::serve::exports::status::Status;
use crate::serve::exports::survey::DiskHealth;
use crate::serve::exports::tasks::{Inspection, Verdict};
use crate::serve::exports::tree::Slot;
use crate::serve::exports::volume::{FolderId, Identity, Volume, root_of};
use crate::serve::exports::wanted::{Rules, Wanted, from_text};
use crate::settings::Settings;

pub const FOLDERS: [&str; 7] = ["/a", "/a/b", "/a/b/c", "/a/d", "/a/d/e", "/f", "/g"];

static SOURCE: LazyLock<Source> =
    LazyLock::new(|| Source::choose(&Settings::with(&["--shares=/a", "--allow=*"]).serve, Vec::new()).unwrap());

#[derive(Default)]
pub struct Node {
    pub wanted: Wanted,
    /// By mount point, as `FILE-SYSTEM ROOT`. Each place has a device of its own.
    pub mounted: BTreeMap<&'static str, &'static str>,
    pub fstab: String,
    pub silent: BTreeSet<&'static str>,
    pub bare_folders: BTreeMap<&'static str, BareFolder>,
    pub departures: Departures,
    pub failed_mounts: BTreeMap<Slot, Problem>,
    pub has_kerberos: bool,
    pub remembered: Remembered,
    pub outcome: Outcome,
    pub applied: Applied,
}

pub fn device_of(place: &str) -> String {
    format!("8:{}", FOLDERS.iter().position(|it| *it == place).map_or(0, |index| index + 1))
}

impl Node {
    pub fn export(&mut self, text: &str) -> &mut Self {
        self.wanted = from_text(text, &Wanted::new()).wanted;
        self
    }

    pub fn mount(&mut self, place: &'static str) -> &mut Self {
        self.mounted.insert(place, "ext4 /");
        self
    }

    pub fn unmount(&mut self, place: &str) -> &mut Self {
        self.mounted.retain(|mounted, _| !Path::new(mounted).starts_with(place));
        self
    }

    fn mount_tables(&self) -> MountTables {
        let mount = |(place, what): (&str, &str)| {
            let (file_system, root) = what.split_once(' ').unwrap();
            let device = device_of(if root == "/" { place } else { "/" });
            MountInfo::from_line(&format!("9 1 {device} {root} {place} rw - {file_system} source rw")).unwrap()
        };
        let all = [("/", "ext4 /")].into_iter().chain(self.mounted.iter().map(|(place, what)| (*place, *what)));
        MountTables::new(all.map(mount).collect(), None, &self.fstab, true)
    }

    fn inspect(folder: &str, inode: u64, mounts: &MountTables) -> Inspection {
        let mount = mounts.containing(Path::new(folder)).unwrap();
        let volume = Volume {
            folder: folder.into(),
            identity: Identity { device: mount.majmin[2..].parse().unwrap(), inode },
            file_system: mount.fs_type.clone(),
            device: mount.majmin.clone(),
            mount_point: mount.mount_point.clone(),
            mount_root: root_of(mount),
            statfs_id: Some(format!("{:0>16}", &mount.majmin[2..])),
            ..Volume::default()
        };
        let verdict = match mount.fs_type.as_str() {
            "fuse" => Verdict::Refused(Problem::new("it cannot be exported", "")),
            _ => Verdict::Exportable(volume),
        };
        Inspection { fingerprint: None, verdict, space: None }
    }

    /// Plans until nothing is left, and returns all steps. `after_each` sees what is applied after each of them.
    pub fn follow_with(&mut self, trigger: Trigger, mut after_each: impl FnMut(&Step, &Applied)) -> Vec<Step> {
        let mounts = self.mount_tables();
        let numbered = (0..).zip(FOLDERS.into_iter().chain(["/"]));
        let folders = HashMap::from_iter(numbered.map(|(inode, it)| (it.into(), Self::inspect(it, inode, &mounts))));
        let empty = BareFolder::Present { id: FolderId::default(), newest_change: 0 };
        let bare_folders =
            HashMap::from_iter(FOLDERS.map(|it| (it.into(), *self.bare_folders.get(it).unwrap_or(&empty))));
        let observed = Observed {
            mounts: &mounts,
            folders: &folders,
            ailing_folders: self
                .silent
                .iter()
                .map(|it| (PathBuf::from(it), DiskHealth::Silent(Duration::MAX)))
                .collect(),
            bare_folders: &bare_folders,
            issued_handles: &IssuedHandles::default(),
            departures: &self.departures,
            failed_mounts: &self.failed_mounts,
        };
        let comparison = Comparison {
            trigger,
            source: &SOURCE,
            rules: Rules { has_v3: true, has_v4: true, has_kerberos: self.has_kerberos },
            wanted: &self.wanted,
            withheld: &BTreeMap::new(),
            memory: &self.remembered.memory,
            memory_is_unread: self.remembered.is_unread(),
            observed: &observed,
            earlier: &self.outcome.statuses,
            longest_silence: Duration::ZERO,
        };
        let (outcome, mut all) = (comparison.run(), Vec::new());
        let (layout, ailing) =
            (Layout::of(&self.wanted, &outcome, &observed), Ailing::of(&self.outcome, &outcome, &self.departures));
        for round in 0.. {
            let steps = plan(&layout, &self.applied, &ailing, &|client| vec![client.to_owned()]);
            if steps.is_empty() {
                break;
            }
            assert!(round < 2, "it does not settle: {steps:#?}");
            for step in &steps {
                self.applied.record(step);
                after_each(step, &self.applied);
            }
            all.extend(steps);
        }
        assert_eq!(self.applied.mounts, layout.mounts);
        self.remembered.learn(&self.wanted, &outcome, &bare_folders);
        self.outcome = outcome;
        all
    }

    /// The steps, in short.
    pub fn follow(&mut self) -> String {
        let short = |step: &Step| match step {
            Step::WriteTable(table) => {
                let offers = table.offers.iter().map(|(path, offer)| format!("{} {offer:?}", path.display()));
                format!("table({})", Vec::from_iter(offers).join(", "))
            }
            Step::Mount(slot, _) => format!("mount({} {:?})", slot.path.display(), slot.layer),
            Step::Unmount(slot) => format!("unmount({} {:?})", slot.path.display(), slot.layer),
            Step::MakeFolder(path) => format!("mkdir({})", path.display()),
            Step::DropLocks(path) => format!("unlock({})", path.display()),
            Step::FlushCaches { clients } => if *clients { "flush-all" } else { "flush" }.to_owned(),
            other => format!("{other:?}"),
        };
        Vec::from_iter(self.follow_with(Trigger::Change, |_, _| {}).iter().map(short)).join(" ")
    }

    /// Each export's state, with the cause of its fault.
    pub fn states(&mut self) -> String {
        self.follow();
        let state = |(path, status): (&PathBuf, &Status)| match status {
            Status::Serving(served) => match &served.fault {
                None => format!("{} serves", path.display()),
                Some(fault) => format!("{} serves, but {}", path.display(), fault.cause),
            },
            Status::Waiting(reason) => format!("{} waits: {}", path.display(), reason.cause),
        };
        Vec::from_iter(self.outcome.statuses.iter().map(state)).join("; ")
    }

    pub fn table(&mut self) -> String {
        self.follow();
        Vec::from_iter(self.applied.table.as_ref().unwrap().text.split_whitespace()).join(" ")
    }
}
