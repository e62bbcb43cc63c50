//! Kubernetes' quantities, such as `1.5Gi`. The crates for them bring the generated API types, which do not fit the image.

use anyhow::{Context, Result, bail};

use crate::input::shorten;
use crate::problem::Problem;

const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// The API server itself keeps no more.
const MOST_DECIMALS: usize = 18;
/// Nobody means a volume of less.
const LEAST_MEANT: u64 = 64 << 10;

/// The number as it is written, and its suffix.
fn split(quantity: &str) -> (&str, &str) {
    let unsigned = quantity.strip_prefix('+').unwrap_or(quantity);
    unsigned.split_at(unsigned.find(|letter: char| !letter.is_ascii_digit() && letter != '.').unwrap_or(unsigned.len()))
}

/// Rounded up.
pub fn bytes(quantity: &str) -> Result<u64> {
    let bad =
        || Problem::new(format!("{:?} is no size", shorten(quantity)), "Give a number and its unit, such as 10Gi.");
    let (number, suffix) = split(quantity);
    let (whole, decimals) = number.split_once('.').unwrap_or((number, ""));
    if decimals.contains('.') || (whole.is_empty() && decimals.is_empty()) {
        bail!(bad());
    }
    let position = |suffixes: &[&str]| suffixes.iter().position(|it| *it == suffix).map(|index| index as i32);
    let (binary, decimal) = match (position(&BINARY_SUFFIXES), position(&DECIMAL_SUFFIXES)) {
        (Some(power), _) => (10 * power, 0),
        (_, Some(power)) => (0, 3 * (power - 3)),
        _ => (0, suffix.strip_prefix(['e', 'E']).and_then(|power| power.parse::<i16>().ok()).with_context(bad)?.into()),
    };
    let decimals = &decimals[..decimals.len().min(MOST_DECIMALS)];
    let exponent = decimal - decimals.len() as i32;
    let scaled = |digits: u128| match (digits.checked_mul(1 << binary)?, 10_u128.checked_pow(exponent.unsigned_abs())) {
        (0, _) => Some(0),
        (number, factor) if exponent < 0 => Some(factor.map_or(1, |factor| number.div_ceil(factor))),
        (number, factor) => number.checked_mul(factor?),
    };
    let bytes = format!("{whole}{decimals}").parse().ok().and_then(scaled).filter(|&bytes| bytes < 1 << 63);
    let too_large = || Problem::new(format!("no disk has the size {:?}", shorten(quantity)), "Ask for less than 8Ei.");
    bytes.map(|bytes| bytes as u64).with_context(too_large)
}

/// What was probably meant by a size that lacks its unit, or has `m` for `Mi`.
pub fn likely_meant(quantity: &str) -> Option<String> {
    bytes(quantity).ok().filter(|bytes| *bytes < LEAST_MEANT)?;
    match split(quantity) {
        (number, "m") => Some(format!("{number}Mi")),
        (number, "") if number.len() <= 2 => Some(format!("{number}Gi")),
        (number, "") => Some(format!("{number}Mi")),
        _ => None,
    }
}

/// With the largest unit that leaves a whole number.
pub fn written(bytes: u64) -> String {
    let power = (bytes.trailing_zeros() as usize / 10).min(BINARY_SUFFIXES.len() - 1);
    format!("{}{}", bytes >> (10 * power), BINARY_SUFFIXES[power])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_whole_grammar() {
        for (text, expected) in [
            ("1", 1),
            ("1536Mi", 3 << 29),
            ("+1Gi", 1 << 30),
            ("1.5Gi", 3 << 29),
            (".5Ki", 512),
            ("5.k", 5000),
            ("7Ei", 7 << 60),
            ("1.125G", 1_125_000_000),
            ("1E", 1_000_000_000_000_000_000),
            ("1.5e10", 15_000_000_000),
            ("15E+2", 1500),
            ("1500e-3", 2),
            ("1e-99", 1),
            ("1288490188800m", 1_288_490_189),
        ] {
            assert_eq!(bytes(text).unwrap(), expected, "{text}");
            assert_eq!(bytes(&written(expected)).unwrap(), expected);
        }
        for (texts, cure) in [(&["", "-1", "1Zi", "Gi", "1.2.3", ".", "1e"][..], "such as"), (&["8Ei", "1e99"], "less")]
        {
            assert!(texts.iter().all(|text| bytes(text).unwrap_err().to_string().contains(cure)), "{texts:?}");
        }
        crate::fuzz::mutations(&["+1.536Mi", "1.2e6"], |text| assert!(bytes(text).unwrap_or_default() < 1 << 63));
    }

    #[test]
    fn a_slip_of_the_unit_is_recognised() {
        for (text, meant) in [
            ("100m", Some("100Mi")),
            ("10", Some("10Gi")),
            ("500", Some("500Mi")),
            ("4Ki", None),
            ("1288490188800m", None),
        ] {
            assert_eq!(likely_meant(text).as_deref(), meant, "{text}");
        }
    }
}
