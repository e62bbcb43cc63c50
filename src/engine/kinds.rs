//! The kinds of thing that a job's journal may name.

use std::rc::Rc;

use anyhow::{Context, Result};
use serde_json::Value;

use super::action::Permanent;
use super::resource::Resource;
use super::stored::{Kind, Shared};

pub struct Kinds {
    pub resources: &'static [Decoder<dyn Resource>],
    pub permanent: &'static [Decoder<dyn Permanent>],
}

pub struct Decoder<T: ?Sized> {
    kind: &'static str,
    decode: fn(Value) -> serde_json::Result<Rc<T>>,
}

pub const fn resource<K: Kind + Resource>() -> Decoder<dyn Resource> {
    Decoder { kind: K::NAME, decode: |fields| Ok(Rc::new(serde_json::from_value::<K>(fields)?)) }
}

pub const fn permanent<K: Kind + Permanent>() -> Decoder<dyn Permanent> {
    Decoder { kind: K::NAME, decode: |fields| Ok(Rc::new(serde_json::from_value::<K>(fields)?)) }
}

pub(super) fn decode<T: ?Sized>(decoders: &[Decoder<T>], mut json: Value) -> Result<Shared<T>> {
    let kind = json.as_object_mut().and_then(|fields| fields.remove("kind")).context("an entry has no kind")?;
    let decoder = decoders.iter().find(|decoder| kind == decoder.kind);
    Ok(Shared((decoder.with_context(|| format!("unknown kind {kind}"))?.decode)(json)?))
}

#[cfg(test)]
impl Kinds {
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        let resources = self.resources.iter().map(|decoder| decoder.kind);
        resources.chain(self.permanent.iter().map(|decoder| decoder.kind))
    }
}
