//! The proxy variables: all of the caller's environment that reaches a package manager.

const VARIABLES: [&str; 5] = ["http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy"];

/// In lower and upper case. apt reads only the lower, so that is filled from the upper where it is missing.
pub fn variables() -> Vec<(String, String)> {
    let read = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let both_cases = |lower: &str| {
        let upper = lower.to_uppercase();
        [(lower.to_owned(), read(lower).or_else(|| read(&upper))), (upper.clone(), read(&upper))]
    };
    VARIABLES.into_iter().flat_map(both_cases).filter_map(|(name, value)| Some((name, value?))).collect()
}

/// Hides the credentials of the proxies in `variables`, however a tool quotes them, and those of any other URL.
pub fn redact(line: &str, variables: &[(String, String)]) -> String {
    let mut line = line.to_owned();
    for (credentials, _) in variables
        .iter()
        .filter_map(|(_, url)| url.split_once("://").map_or(url.as_str(), |(_, rest)| rest).rsplit_once('@'))
    {
        let password = credentials.split_once(':').map_or(credentials, |(_, password)| password);
        for secret in [credentials, password].into_iter().filter(|secret| !secret.is_empty()) {
            line = line.replace(secret, "***");
        }
    }
    let hide =
        |word: &str| match word.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?.1))) {
            Some((scheme, place)) => format!("{scheme}://***@{place}"),
            None => word.to_owned(),
        };
    line.split(' ').map(hide).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_credential_survives() {
        let variables =
            [("http_proxy", "http://ann:s3@cr et@127.0.0.1:3128"), ("all_proxy", "bob:hunter2@127.0.0.1:1080")];
        let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned()));
        for (line, expected) in [
            ("proxy 'http://ann:s3@cr et@127.0.0.1:3128' failed", "proxy 'http://***@127.0.0.1:3128' failed"),
            ("bad password hunter2", "bad password ***"),
            ("Err:1 https://eve:x@127.0.0.1/debian stable", "Err:1 https://***@127.0.0.1/debian stable"),
            ("Created symlink getty@tty1.service", "Created symlink getty@tty1.service"),
        ] {
            assert_eq!(redact(line, &variables), expected);
        }
    }

    #[test]
    fn no_fuzzed_line_shows_the_password() {
        let variables = [("http_proxy".to_owned(), "http://ann:hunter2@127.0.0.1:3128".to_owned())];
        crate::fuzz::mutations(&["Err:1 http://ann:hunter2@127.0.0.1:3128 hunter2 a@b"], |text| {
            assert!(!redact(text, &variables).contains("hunter2"));
        });
    }
}
