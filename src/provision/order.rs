//! Validates a claim and its class, and turns them into an `Order`: the description of the volume to create.

use anyhow::{Result, bail};
use kube::ResourceExt;

use super::objects::{Claim, Class, DataSource, OWNER_ANNOTATIONS, annotation};
use super::quantity;
use crate::adapters::volumes::private::layout;
use crate::adapters::volumes::{Order, Owner, Record, Sizes};
use crate::input::shorten;
use crate::problem::Problem;

const DAY: u64 = 24 * 3600;
const MAX_KEEP_DELETED: u64 = 3650 * DAY;

pub fn of(claim: &Claim, class: &Class, is_private: bool) -> Result<Order> {
    let spec = &claim.spec;
    let is_a_claim_beside_it = |source: &DataSource| {
        source.kind == "PersistentVolumeClaim"
            && source.api_group.as_deref().unwrap_or_default().is_empty()
            && (source.namespace.is_none() || source.namespace == claim.metadata.namespace)
    };
    let refusals = [
        (spec.volume_mode == "Block", "an NFS volume is a folder, and no block device", "volumeMode: Block"),
        (spec.selector.is_some(), "a selector chooses among volumes that exist, and a new one has no labels", "it"),
        (
            !claim.source().is_none_or(is_a_claim_beside_it),
            "the only data source that provision can copy is a claim of the same namespace",
            "dataSource and dataSourceRef",
        ),
        (
            claim.source().is_some() && !is_private,
            "only a private volume can be copied at one instant, and this data source would be a folder",
            "dataSource and dataSourceRef",
        ),
        (!spec.volume_attributes_class_name.is_empty(), "only a CSI driver takes a volumeAttributesClassName", "it"),
    ];
    if let Some((_, cause, field)) = refusals.into_iter().find(|(applies, ..)| *applies) {
        bail!(Problem::new(cause, format!("Make the claim again without {field}, or in another class.")));
    }
    let mut order = Order {
        namespace: claim.namespace().unwrap_or_default(),
        claim: claim.name_any(),
        claim_uid: claim.uid().unwrap_or_default(),
        bytes: quantity::bytes(&spec.resources.requests.storage)?,
        sizes: if is_private { Sizes::Enforced } else { Sizes::BestEffort },
        uid: 0,
        gid: 0,
        mode: 0o777,
        keep_deleted_seconds: 7 * DAY,
    };
    for (key, value) in &class.parameters {
        take_parameter(&mut order, key, value, is_private).map_err(|rule| {
            Problem::new(
                format!("the StorageClass {} has `{}: {}`", class.name_any(), shorten(key), shorten(value)),
                format!("{rule}. A class cannot be edited, so delete it and make it again; its volumes stay."),
            )
        })?;
    }
    let owner = owner_of(claim)?;
    (order.uid, order.gid, order.mode) =
        (owner.uid.unwrap_or(order.uid), owner.gid.unwrap_or(order.gid), owner.mode.unwrap_or(order.mode));
    if is_private {
        order.bytes = order.bytes.max(layout::LEAST_BYTES);
    }
    Ok(order)
}

/// What the claim's annotations ask of its top folder.
pub fn owner_of(claim: &Claim) -> Result<Owner> {
    let mut asked = Order::default();
    let [uid, gid, mode] = OWNER_ANNOTATIONS.map(|(name, parameter)| {
        let Some(value) = annotation(&claim.metadata, name) else { return Ok(false) };
        let bad =
            |rule| Problem::new(format!("it has the annotation `{name}: {}`", shorten(value)), format!("{rule}."));
        take_parameter(&mut asked, parameter, value, false).map(|()| true).map_err(bad)
    });
    Ok(Owner { uid: uid?.then_some(asked.uid), gid: gid?.then_some(asked.gid), mode: mode?.then_some(asked.mode) })
}

/// A volume's capacity: `asked` as it was written, unless the volume is larger.
pub fn size_of(record: &Record, asked: &str) -> String {
    match quantity::bytes(asked) {
        Ok(bytes) if bytes >= record.order.bytes => asked.to_owned(),
        _ => quantity::written(record.order.bytes),
    }
}

/// The error is the rule that was broken.
fn take_parameter(order: &mut Order, key: &str, value: &str, is_private: bool) -> Result<(), &'static str> {
    // To `chown`, `u32::MAX` means "leave the owner unchanged".
    let id = || value.parse().ok().filter(|&id| id != u32::MAX).ok_or("Give a number, such as \"1000\"");
    match key {
        "sizes" => {
            order.sizes = match value.to_lowercase().as_str() {
                "best-effort" => Sizes::BestEffort,
                "enforced" => Sizes::Enforced,
                _ if is_private => return Err("A private volume always has a size, so give enforced or best-effort"),
                "ignored" => Sizes::Ignored,
                _ => return Err("Give best-effort, enforced or ignored"),
            }
        }
        "uid" => order.uid = id()?,
        "gid" => order.gid = id()?,
        "mode" => {
            let mode = u32::from_str_radix(value, 8).ok().filter(|&mode| mode <= 0o7777);
            order.mode = mode.ok_or("Give a mode in octal, such as \"0770\"")?;
        }
        "keepDeleted" => {
            let seconds = humantime::parse_duration(value).ok().map(|time| time.as_secs_f64().ceil() as u64);
            let seconds = seconds.filter(|&seconds| seconds <= MAX_KEEP_DELETED);
            order.keep_deleted_seconds = seconds.ok_or("Give \"0\", or a time with its unit, from 1s to 3650d")?;
        }
        _ => return Err("The parameters are sizes, uid, gid, mode and keepDeleted"),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn order(spec: Value, parameters: Value) -> Result<Order> {
        order_of_kind(spec, parameters, false)
    }

    fn order_of_kind(mut spec: Value, parameters: Value, is_private: bool) -> Result<Order> {
        spec["resources"] = json!({"requests": {"storage": "1Mi"}});
        let claim = json!({"metadata": {"namespace": "a", "name": "b", "uid": "c"}, "spec": spec});
        let class = json!({"metadata": {"name": "d"}, "parameters": parameters});
        of(&serde_json::from_value(claim)?, &serde_json::from_value(class)?, is_private)
    }

    #[test]
    fn parameters_replace_the_defaults() {
        let fields = |it: Order| (it.sizes, it.uid, it.gid, it.mode, it.keep_deleted_seconds);
        assert_eq!(fields(order(json!({}), json!({})).unwrap()), (Sizes::BestEffort, 0, 0, 0o777, 604_800));
        let all = json!({"sizes": "Enforced", "uid": "1", "gid": "2", "mode": "2770", "keepDeleted": "0"});
        assert_eq!(fields(order(json!({"dataSource": null}), all).unwrap()), (Sizes::Enforced, 1, 2, 0o2770, 0));
        assert_eq!(order(json!({}), json!({"keepDeleted": "30d"})).unwrap().keep_deleted_seconds, 2_592_000);
    }

    #[test]
    fn a_private_volume_is_reserved_unless_its_class_says_otherwise_and_always_has_a_size() {
        let private = |parameters| order_of_kind(json!({}), parameters, true).map(|it| (it.sizes, it.bytes));
        assert_eq!(private(json!({})).unwrap(), (Sizes::Enforced, 16 << 20));
        assert_eq!(private(json!({"sizes": "best-effort"})).unwrap().0, Sizes::BestEffort);
        assert!(private(json!({"sizes": "ignored"})).unwrap_err().to_string().contains("always has a size"));
    }

    #[test]
    fn a_claims_annotations_replace_the_owner_of_its_class() {
        let order = |annotations: Value| {
            let metadata = json!({"namespace": "a", "name": "b", "uid": "c", "annotations": annotations});
            let claim = json!({"metadata": metadata, "spec": {"resources": {"requests": {"storage": "1Mi"}}}});
            let class = json!({"parameters": {"uid": "1", "gid": "2"}});
            of(&serde_json::from_value(claim)?, &serde_json::from_value(class)?, true)
                .map(|it| (it.uid, it.gid, it.mode))
        };
        assert_eq!(order(json!({"nfsprep/uid": "999", "nfsprep/mode": "0700"})).unwrap(), (999, 2, 0o700));
        assert!(
            order(json!({"nfsprep/gid": "db"})).unwrap_err().to_string().contains("`nfsprep/gid: db`. Give a number")
        );
    }

    #[test]
    fn a_refusal_names_its_cause() {
        for (spec, parameters, expected) in [
            (json!({"volumeMode": "Block"}), json!({}), "no block device"),
            (json!({"selector": {}}), json!({}), "a selector"),
            (json!({"dataSource": {"name": "a"}}), json!({}), "data source"),
            (json!({"dataSourceRef": {"name": "a"}}), json!({}), "data source"),
            (json!({"dataSource": {"kind": "PersistentVolumeClaim", "name": "a"}}), json!({}), "only a private volume"),
            (
                json!({"dataSourceRef": {"kind": "PersistentVolumeClaim", "namespace": "z"}}),
                json!({}),
                "same namespace",
            ),
            (json!({"volumeAttributesClassName": "a"}), json!({}), "CSI"),
            (json!({}), json!({"keepdeleted": "1d"}), "d has `keepdeleted: 1d`. The parameters are"),
            (json!({}), json!({"keepDeleted": "7"}), "with its unit"),
            (json!({}), json!({"sizes": "yes"}), "Give best-effort"),
            (json!({}), json!({"uid": "4294967295"}), "Give a number"),
            (json!({}), json!({"gid": "users"}), "Give a number"),
            (json!({}), json!({"mode": "0999"}), "octal"),
            (json!({}), json!({"mode": "17777"}), "octal"),
        ] {
            let error = order(spec, parameters).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
