//! What systemd and its objects are called on the bus.

pub const SERVICE: &str = "org.freedesktop.systemd1";
pub const MANAGER_PATH: &str = "/org/freedesktop/systemd1";
pub const MANAGER: &str = "org.freedesktop.systemd1.Manager";

/// Asking systemd for the path would fail for a unit that is not loaded yet.
pub fn unit_path(unit: &str) -> String {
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
