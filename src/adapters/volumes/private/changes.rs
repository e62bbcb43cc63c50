//! What `provision` does to private volumes. It makes files and records, and never mounts: `serve` does that, and reports
//! back.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use indicatif::HumanBytes;

use super::attach::VolumeFile;
use super::store::Store;
use super::{allocation, layout};
use crate::adapters::volumes::changes::{Deletion, Volumes};
use crate::adapters::volumes::disk::Disk;
use crate::adapters::volumes::ledger::{Ledger, has_no_record};
use crate::adapters::volumes::observed::ObservedVolume;
use crate::adapters::volumes::quotas::Enforcement;
use crate::adapters::volumes::record::{self, CloneOf, Order, Private, Record, Sizes, Stage};
use crate::adapters::volumes::reserve;
use crate::crash;
use crate::host::{Host, loop_device};
use crate::problem::Problem;

const SERVER_TIMEOUT: Duration = Duration::from_secs(30);
/// A longer copy is asked about again later, so that it keeps no other claim waiting.
const COPY_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The disk, open for one task.
pub struct PrivateVolumes<'a> {
    host: &'a Host,
    ledger: Ledger<'a>,
}

/// Fails unless the disk has `more_bytes` beside all that reserved volumes have been promised. On a disk that can reserve,
/// they have taken that already. The caller has the lock.
pub fn ensure_room(ledger: &Ledger, store: &Store, more_bytes: u64) -> Result<()> {
    let is_full = !reserve::refill(&ledger.home)?;
    let mut left = ledger.top.space()?.1.saturating_sub(reserve::KEPT_FREE);
    for (volume, record) in &ledger.records.all()?.by_volume {
        if more_bytes > 0 && record.private.is_some() && record.order.sizes == Sizes::Enforced && !record.is_trashed() {
            let promised = layout::file_bytes(record.order.bytes).saturating_sub(store.allocated_bytes(volume)?);
            left = left.saturating_sub(promised);
        }
    }
    let cure = "Enlarge the disk, or delete other claims and empty the trash.";
    ensure!(!is_full || more_bytes > 0, Problem::new("the disk is full", cure));
    ensure!(
        !is_full && more_bytes <= left,
        Problem::new(
            format!(
                "that takes {} of the disk, which has {} left to reserve",
                HumanBytes(more_bytes),
                HumanBytes(if is_full { 0 } else { left })
            ),
            format!("{cure} Or ask for less, or use a class with `sizes: best-effort`, which reserves nothing.")
        )
    );
    Ok(())
}

fn reserved_bytes(order: &Order) -> u64 {
    if order.sizes == Sizes::Enforced { layout::file_bytes(order.bytes) } else { 0 }
}

fn ensure_within_the_limit(bytes: u64) -> Result<()> {
    let most = HumanBytes(layout::MOST_BYTES);
    ensure!(bytes <= layout::MOST_BYTES, Problem::new(format!("a volume has at most {most}"), "Ask for less."));
    Ok(())
}

fn with_advice_on_size(error: anyhow::Error) -> anyhow::Error {
    match error.root_cause().downcast_ref().map(std::io::Error::kind) {
        Some(ErrorKind::FileTooLarge) => Problem::new("the disk takes no file of that size", "Ask for less.").into(),
        _ => error,
    }
}

impl<'a> PrivateVolumes<'a> {
    pub fn open(host: &'a Host, disk: &'a Disk) -> Result<Self> {
        Ok(Self { host, ledger: Ledger::open(host, disk, true)? })
    }

    /// Call this only once a record has shown that the disk is one of private volumes.
    fn store(&self) -> Result<Store> {
        Store::ensure(&self.ledger.home).context("opening the volumes' folders")
    }

    /// The caller has the lock.
    fn match_record(&self, seen: &ObservedVolume) -> Result<Option<Record>> {
        self.ledger.match_record(seen, |record| Ok(self.store()?.has(&record.order.volume())?))
    }

    fn deletable(&self, seen: &ObservedVolume) -> Result<Option<Record>> {
        let record = self.match_record(seen)?;
        match &record {
            Some(record) => seen.ensure_it_may_delete(record)?,
            None => ensure!(self.ledger.get(&seen.volume)?.is_none(), has_no_record(&seen.volume)),
        }
        Ok(record)
    }

    /// Has its file in place, with all its room. The caller has the lock.
    fn enforce(&self, record: &Record) -> Result<Enforcement> {
        let (store, volume) = (self.store()?, record.order.volume());
        if !record.is_trashed() {
            store.take_from_the_trash(&volume)?;
        }
        let has_its_file = !record.is_trashed() && store.live.has(Store::file_name(&volume))?;
        ensure!(
            has_its_file,
            Problem::new(
                format!("its file {} is gone", Store::place_of(&volume)),
                "Restore it from a backup. Otherwise delete the claim."
            )
        );
        if store.allocated_bytes(&volume)? < reserved_bytes(&record.order)
            && let Some(file) = store.open_for_writing(&volume)?
        {
            allocation::fill_holes(&file).context("reserving its room again").map_err(|error| {
                Problem::new(format!("{error:#}"), "Enlarge the disk, or delete other claims and empty the trash.")
            })?;
        }
        Ok(Enforcement::Private { is_reserved: record.order.sizes == Sizes::Enforced })
    }

    /// So a claim is bound, or has its new size, only once a client would find it so.
    fn await_the_server(&self, order: &Order) -> Result<()> {
        let (store, started) = (self.store()?, Instant::now());
        loop {
            let report = store.report(&order.volume())?.unwrap_or_default();
            match report.fault {
                _ if report.served_bytes >= order.bytes => return Ok(()),
                Some(fault) => bail!("the server cannot serve it: {fault}"),
                None if started.elapsed() > SERVER_TIMEOUT => bail!(Problem::new(
                    "its file is ready, but no server has taken that up",
                    "Read the log of `nfsprep serve --volumes`, which must run on the same folder."
                )),
                None => std::thread::sleep(POLL_INTERVAL),
            }
        }
    }

    /// Fails with the `CloneProgress` while `serve` is still copying.
    fn await_the_copy(&self, volume: &str) -> Result<()> {
        let (store, started) = (self.store()?, Instant::now());
        while !store.has(volume)? {
            if started.elapsed() > COPY_TIMEOUT {
                match store.report(volume)?.and_then(|report| report.fault) {
                    Some(fault) => bail!("the server cannot copy it: {fault}"),
                    None => bail!(store.clone_progress(volume)?.unwrap_or_default()),
                }
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    /// Takes an undeleted volume's file from the trash, at its new length. The caller has the lock.
    fn put_in_place(&self, order: &Order) -> Result<()> {
        let store = self.store()?;
        store.take_from_the_trash(&order.volume())?;
        let file = store.open_for_writing(&order.volume())?.context("its file is gone")?;
        Ok(allocation::extend(&file, layout::file_bytes(order.bytes), order.sizes == Sizes::Enforced)?)
    }

    fn record_a_new_one(&self, order: &Order, clone_of: Option<CloneOf>) -> Result<Record> {
        self.ledger.ensure_one_kind()?;
        let record = match self.ledger.get(&order.volume())? {
            Some(record) if !matches!(record.stage, Stage::New { .. }) => return Ok(record),
            Some(mut record) => {
                record.stage = Stage::New { since: record::now() };
                record
            }
            None => {
                ensure_room(&self.ledger, &self.store()?, reserved_bytes(order))?;
                Record::new(order.clone(), 0).made_private(Private { clone_of, ..Private::random()? })
            }
        };
        self.ledger.save(&record)?;
        Ok(record)
    }

    fn drop_record(&self, record: &Record) -> Result<()> {
        self.store()?.remove(&record.order.volume())?;
        crash::point();
        self.ledger.records.remove(record)
    }
}

impl Volumes for PrivateVolumes<'_> {
    fn ledger(&self) -> &Ledger<'_> {
        &self.ledger
    }

    fn make(&self, order: &Order, clone_of: Option<CloneOf>) -> Result<(Record, Enforcement)> {
        order.ensure_valid_names_and_size()?;
        ensure_within_the_limit(order.bytes)?;
        let record = self.ledger.locked(|| self.record_a_new_one(order, clone_of))?;
        if record.clone_of().is_some() {
            self.await_the_copy(&order.volume())?;
        }
        let store = self.store()?;
        let must_be_made = record.is_brand_new() && !store.has(&order.volume())?;
        let made = if must_be_made { store.make(self.host, &record.order, false) } else { Ok(()) };
        let enforcement = self.ledger.locked(|| {
            // A volume that could not be made is promised nothing.
            if made.is_err() && !store.has(&order.volume())? {
                self.drop_record(&record)?;
            }
            made.map_err(with_advice_on_size)?;
            if matches!(record.stage, Stage::New { .. }) && !record.is_brand_new() {
                self.put_in_place(&record.order).map_err(with_advice_on_size)?;
            }
            self.ledger.records.touch()?;
            self.enforce(&record)
        })?;
        self.await_the_server(&record.order)?;
        Ok((record, enforcement))
    }

    /// It gets a new name, since the former one is known to whoever had the former claim.
    fn undelete(&self, volume: &str, order: &Order) -> Result<Order> {
        ensure_within_the_limit(order.bytes)?;
        self.ledger.locked(|| {
            let (store, record) = (self.store()?, self.ledger.revived(volume, order)?);
            ensure!(store.has(volume)?, "its file {} is gone", Store::place_of(volume));
            let is_leaving = self.ledger.get(volume)?.is_some_and(|it| it.is_trashed())
                && store.live.has(Store::file_name(volume))?;
            ensure!(!is_leaving, "the server is still moving its volume to the trash, and it is taken from there");
            ensure_room(
                &self.ledger,
                &store,
                reserved_bytes(&record.order).saturating_sub(store.allocated_bytes(volume)?),
            )?;
            store.reports.remove(volume)?;
            let record = record.made_private(Private::random()?);
            self.ledger.save(&record).map(|()| record.order)
        })
    }

    fn maintain(&self, seen: &ObservedVolume) -> Result<(Record, Enforcement)> {
        self.ledger.locked(|| {
            let record = self.match_record(seen)?.with_context(|| has_no_record(&seen.volume))?;
            self.enforce(&record).map(|enforcement| (record, enforcement))
        })
    }

    /// The file grows before the record says so, and `serve` then grows the file system.
    fn grow(&self, seen: &ObservedVolume, bytes: u64) -> Result<()> {
        ensure_within_the_limit(bytes)?;
        let record = self.ledger.locked(|| {
            let mut record = self.match_record(seen)?.with_context(|| has_no_record(&seen.volume))?;
            self.enforce(&record)?;
            if bytes > record.order.bytes {
                let store = self.store()?;
                let file = store.open_for_writing(&seen.volume)?.context("its file is gone")?;
                record.order.bytes = bytes;
                ensure_room(
                    &self.ledger,
                    &store,
                    reserved_bytes(&record.order).saturating_sub(file.metadata()?.len()),
                )?;
                allocation::extend(&file, layout::file_bytes(bytes), record.order.sizes == Sizes::Enforced)
                    .context("making its file longer")
                    .map_err(with_advice_on_size)?;
                crash::point();
                self.ledger.save(&record)?;
            }
            Ok(record)
        })?;
        self.await_the_server(&record.order)?;
        // The kernel may have punched holes, to zero the new groups' tables.
        self.maintain(seen).map(drop)
    }

    fn plan_deletion(&self, seen: &ObservedVolume) -> Result<Deletion> {
        let record = self.ledger.locked(|| self.deletable(seen))?;
        Ok(Deletion::of(record.as_ref(), record.is_some() && self.store()?.has(&seen.volume)?))
    }

    /// `serve` sees the record, lets the file go, and moves it to the trash.
    fn delete(&self, seen: &ObservedVolume) -> Result<()> {
        self.ledger.locked(|| match self.deletable(seen)? {
            Some(mut record) if !record.is_trashed() => {
                record.put_in_the_trash(&self.ledger.uptime);
                if !self.store()?.has(&seen.volume)? {
                    record.order.keep_deleted_seconds = 0;
                }
                self.ledger.save(&record)
            }
            _ => Ok(()),
        })
    }

    fn remove_from_the_trash(&self, volume: &str) -> Result<bool> {
        let has_expired = || anyhow::Ok(self.ledger.get(volume)?.filter(|it| it.has_expired(&self.ledger.uptime)));
        if has_expired()?.is_none() {
            return Ok(false);
        }
        let store = self.store()?;
        // With no `serve` to move it, a file that has no device still goes.
        let unmoved = VolumeFile::lock(&store, volume)?;
        self.ledger.locked(|| {
            let Some(record) = has_expired()? else { return Ok(false) };
            match unmoved {
                Some(it) if loop_device::has_a_writer(&it.file) != Some(false) => return Ok(false),
                Some(_) => _ = store.live.remove(&Store::file_name(volume))?,
                None => {}
            }
            self.drop_record(&record).map(|()| true)
        })
    }

    fn purge(&self, volume: &str) -> Result<()> {
        self.ledger.condemn(volume)?;
        let started = Instant::now();
        while !self.remove_from_the_trash(volume)? && self.ledger.get(volume)?.is_some() {
            ensure!(
                started.elapsed() < SERVER_TIMEOUT,
                "the server has not let go of it yet. It is removed once it has"
            );
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    /// Only `serve` could tell whether the file system is empty, so it goes the way of a deleted one.
    fn abandon(&self, volume: &str, age: Duration) -> Result<()> {
        self.ledger.locked(|| {
            let Some(mut record) = self.ledger.get(volume)?.filter(|it| it.has_been_new_for(age)) else {
                return Ok(());
            };
            let (store, is_a_copy) = (self.store()?, record.clone_of().is_some());
            if !record.is_brand_new() {
                store.take_from_the_trash(volume)?;
                return self.ledger.save_as_an_orphan(record);
            }
            // `serve` may be about to give a copy its file.
            if !store.has(volume)? {
                if !is_a_copy {
                    return self.drop_record(&record);
                }
                record.order.keep_deleted_seconds = 0;
            }
            record.put_in_the_trash(&self.ledger.uptime);
            self.ledger.save(&record)
        })
    }

    fn forget(&self, volume: &str) -> Result<()> {
        self.ledger.locked(|| match self.ledger.get(volume)? {
            Some(record) if !record.is_trashed() && !self.store()?.has(volume)? => self.drop_record(&record),
            _ => Ok(()),
        })
    }
}
