//! What `nfsprep volumes` prints.

use indicatif::HumanBytes;
use serde::Serialize;

use super::listings::{Listing, table};
use crate::adapters::volumes::convert::Converted;

#[derive(Serialize)]
pub struct Conversion {
    pub dry_run: bool,
    pub volumes: Vec<Converted>,
}

impl Listing for Conversion {
    fn text(&self) -> String {
        if self.volumes.is_empty() {
            return "no volume is a folder\n".to_owned();
        }
        let row = |it: &Converted| {
            let room = it.is_reserved.map_or("-", |is_reserved| if is_reserved { "reserved" } else { "best-effort" });
            let [former, now] = [it.former_bytes, it.size_bytes].map(|bytes| HumanBytes(bytes).to_string());
            [it.claim.clone(), former, now, room.to_owned()]
        };
        let verb = if self.dry_run { "would be" } else { "are now" };
        table(["CLAIM", "CLAIMED", "SIZE", "ROOM"], self.volumes.iter().map(row)) + &format!("\nthese {verb} private\n")
    }
}
