//! systemd's word that unit files or certain units have changed.

use anyhow::Result;
use futures_util::stream::{Stream, StreamExt, select_all};
use zbus::message::Type;
use zbus::{MatchRule, MessageStream};

use super::Systemd;
use super::bus::{CONNECT_PATIENCE, MANAGER, MANAGER_PATH};

impl Systemd<'_> {
    /// Yields once for each change, and ends when the connection does. It must be polled on the host's runtime.
    pub fn changes(&self, units: &[&str]) -> Result<impl Stream<Item = ()> + use<>> {
        let signal = || MatchRule::builder().msg_type(Type::Signal);
        let mut rules = Vec::new();
        for member in ["UnitFilesChanged", "Reloading"] {
            rules.push(signal().path(MANAGER_PATH).interface(MANAGER).member(member).build()?);
        }
        for unit in units {
            rules.push(signal().path(unit_path(unit)).member("PropertiesChanged").build()?);
        }
        let connection = self.connection()?;
        let mut streams = Vec::new();
        for rule in rules {
            streams.push(self.within(CONNECT_PATIENCE, MessageStream::for_match_rule(rule, &connection, None))??);
        }
        self.call("Subscribe", &())?;
        Ok(select_all(streams).take_while(|message| std::future::ready(message.is_ok())).map(drop))
    }
}

/// Asking systemd for the path would fail for a unit that is not loaded yet.
pub(super) fn unit_path(unit: &str) -> String {
    let escape =
        |byte: u8| if byte.is_ascii_alphanumeric() { char::from(byte).to_string() } else { format!("_{byte:02x}") };
    format!("{MANAGER_PATH}/unit/{}", unit.bytes().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_units_path_is_as_systemd_escapes_it() {
        assert_eq!(super::unit_path("rpc-statd.service"), "/org/freedesktop/systemd1/unit/rpc_2dstatd_2eservice");
    }
}
