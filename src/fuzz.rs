//! Seeded inputs for the tests: damaged samples, and the set-up of `proptest`.
//! `NFSPREP_FUZZ_CASES` lengthens a run, and `NFSPREP_FUZZ_SEED` varies it.

use std::panic::{AssertUnwindSafe, catch_unwind};

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed};

#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "\0", "\n", "\r\n", "\t", " ", "\u{feff}", "é", "\u{2028}", "\"", "'", "\\", "\\\n", "=", ":", "#", "[", "]", "@",
    "://", "..", "/", "-", "4294967296", "18446744073709551616",
];
/// Lengths and flags, as binary protocols write them.
const WORDS: [u32; 6] = [0, 1, 0x400, 0x7fff_ffff, 0x8000_0000, u32::MAX];

fn number(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

pub fn config() -> Config {
    Config {
        cases: number("NFSPREP_FUZZ_CASES", 500) as u32,
        rng_seed: RngSeed::Fixed(number("NFSPREP_FUZZ_SEED", 1)),
        failure_persistence: None,
        ..Config::default()
    }
}

/// An absolute path, rich in what tables must escape and in what looks like an escape or a separator.
pub fn path() -> impl Strategy<Value = String> {
    r"(/([a-z(é]| |\t|\n|\\|\\040|\\134| - nfs ){1,5}){1,3}"
}

/// As the kernel and `exportfs` write a path into a table.
pub fn escaped(path: &str) -> String {
    path.chars().map(|c| if " \t\n\\".contains(c) { format!("\\{:03o}", c as u8) } else { c.to_string() }).collect()
}

/// Calls `check` with damaged copies of the samples. It fails by panicking, and the input is then shown.
pub fn mutations(samples: &[&str], check: impl Fn(&str)) {
    let samples: Vec<&[u8]> = samples.iter().map(|sample| sample.as_bytes()).collect();
    byte_mutations(&samples, |bytes| check(&String::from_utf8_lossy(bytes)));
}

pub fn byte_mutations(samples: &[&[u8]], check: impl Fn(&[u8])) {
    let mut random = fastrand::Rng::with_seed(number("NFSPREP_FUZZ_SEED", 1));
    for _ in 0..number("NFSPREP_FUZZ_CASES", 3000) {
        let mut bytes = random.choice(samples).unwrap().to_vec();
        for _ in 0..random.usize(1..5) {
            let start = random.usize(..=bytes.len());
            let end = (start + random.choice([0, 0, 1, 1, 4, 4, 40, 4000]).unwrap()).min(bytes.len());
            let other = random.choice(samples).unwrap();
            let replacement = match random.u8(..5) {
                0 => Vec::new(),
                1 => vec![random.u8(..)],
                2 => random.choice(TOKENS).unwrap().as_bytes().into(),
                3 => random.choice(WORDS).unwrap().to_be_bytes().into(),
                _ => other[random.usize(..=other.len())..].iter().take(random.usize(..40)).copied().collect(),
            };
            bytes.splice(start..end, replacement);
        }
        assert!(catch_unwind(AssertUnwindSafe(|| check(&bytes))).is_ok(), "the input was {}", bytes.escape_ascii());
    }
}
