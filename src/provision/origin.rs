//! Where a new claim's files come from: nowhere, another claim, or the trash.

use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use kube::ResourceExt;
use kube::runtime::reflector::ObjectRef;

use super::context::Context;
use super::objects::{Claim, UNDELETE, annotation};
use super::{order, quantity};
use crate::adapters::volumes::{ClaimName, CloneOf, Order, Record};
use crate::input::shorten;
use crate::problem::Problem;

/// The volume that is to be made, and the one that it is to be a copy of. An undeleted volume has the order that it was first
/// made by.
pub async fn settle(claim: &Claim, order: Order, context: &Context) -> Result<(Order, Option<CloneOf>)> {
    let undeleted = annotation(&claim.metadata, UNDELETE);
    let wanted = ClaimName {
        namespace: order.namespace.clone(),
        name: undeleted.unwrap_or(&order.claim).to_owned(),
        uid: order.claim_uid.clone(),
    };
    let mut earlier = context.with_volumes(move |volumes| volumes.ledger().records_of(&wanted)).await?;
    if let Some(own) = earlier.iter().find(|record| record.claim().uid == order.claim_uid) {
        return Ok((own.order.clone(), None));
    }
    earlier.sort_by_key(|record| record.age_rank());
    if let Some(name) = undeleted {
        ensure!(
            claim.source().is_none(),
            Problem::new(format!("it has both a data source and {UNDELETE}"), "Make the claim again with one of them.")
        );
        let volume = newest_without_a_volume(&earlier, name, context)?.order.volume();
        return Ok((context.with_volumes(move |volumes| volumes.undelete(&volume, &order)).await?, None));
    }
    ensure_it_hides_no_orphan(&earlier, context).await?;
    let source = claim.source().map(|_| source_of(claim, &order, context)).transpose()?;
    Ok((order, source))
}

/// `earlier` has the oldest first.
fn newest_without_a_volume<'a>(earlier: &'a [Arc<Record>], name: &str, context: &Context) -> Result<&'a Record> {
    // A volume that is on its way to the trash is newer than all that are there.
    let is_leaving = |record: &&Arc<Record>| {
        let volume = context.volumes.get(&ObjectRef::new(&record.order.volume()));
        volume.is_some_and(|it| {
            it.spec.persistent_volume_reclaim_policy == "Delete" && !context.has_claim(&record.claim())
        })
    };
    if let Some(leaving) = earlier.iter().find(is_leaving) {
        bail!("the volume {} of that claim is still being deleted, and is taken once it is", leaving.order.volume());
    }
    let is_free = |record: &&Arc<Record>| {
        !context.has_volume(&record.order.volume())
            && (record.is_published() || (record.is_trashed() && record.order.keep_deleted_seconds > 0))
    };
    let retained = earlier
        .iter()
        .rfind(|record| context.has_volume(&record.order.volume()) && !context.has_claim(&record.claim()));
    earlier.iter().rfind(is_free).map(|record| &**record).with_context(|| {
        let cure = match retained {
            Some(record) => format!(
                "Its volume {0} was retained. Run `kubectl delete pv {0}`, which keeps its files.",
                record.order.volume()
            ),
            None => {
                "`nfsprep volumes DIR` lists those that there are. Correct the annotation, or remove it.".to_owned()
            }
        };
        Problem::new(format!("this namespace has no deleted or orphaned volume of a claim {:?}", shorten(name)), cure)
    })
}

/// After a restore of the cluster, an empty volume would pass for the claim's own.
async fn ensure_it_hides_no_orphan(earlier: &[Arc<Record>], context: &Context) -> Result<()> {
    for record in
        earlier.iter().rev().filter(|record| record.is_published() && !context.has_volume(&record.order.volume()))
    {
        let (volume, ClaimName { namespace, name, .. }) = (record.order.volume(), record.claim());
        ensure!(
            context.api.volume(&volume).await?.is_some(),
            Problem::new(
                format!(
                    "the disk still has the files of an earlier claim of this name, whose volume {volume} has vanished"
                ),
                format!(
                    "To have them, run `kubectl -n {namespace} annotate pvc {name} {UNDELETE}={name}`. To remove them for \
                     good, run `nfsprep volumes {} --purge {volume}` where provision runs.",
                    context.shared.config.quoted_folder()
                )
            )
        );
    }
    Ok(())
}

fn source_of(claim: &Claim, order: &Order, context: &Context) -> Result<CloneOf> {
    let name = &claim.source().context("it has no source")?.name;
    let source =
        context.claims.get(&ObjectRef::new(name).within(&order.namespace)).filter(|it| it.status.phase == "Bound");
    let source = source.with_context(|| {
        Problem::new(
            format!("its source {:?} is no bound claim of this namespace", shorten(name)),
            "It is copied once it is.",
        )
    })?;
    // A claim can name any volume, but is bound to it only if the volume's `claimRef` names the claim.
    let volume = context.volumes.get(&ObjectRef::new(&source.spec.volume_name));
    let volume = volume.filter(|it| Some(&it.spec.claim_ref.uid) == source.metadata.uid.as_ref());
    let volume = volume.filter(|volume| context.shared.observed_volume(volume).is_some()).with_context(|| {
        Problem::new(
            format!("its source {name} is no volume of this provisioner"),
            "Copy its files with a pod instead.",
        )
    })?;
    let size = &volume.spec.capacity.storage;
    ensure!(
        order.bytes >= quantity::bytes(size)?,
        Problem::new(
            format!("its source {name} has {size}, and a copy cannot be smaller"),
            "Make the claim again with that size."
        )
    );
    Ok(CloneOf {
        volume: volume.name_any(),
        claim_uid: volume.spec.claim_ref.uid.clone(),
        owner: order::owner_of(claim)?,
    })
}
