//! A seeded mutation fuzzer for the parsers. `NFSPREP_FUZZ_CASES` lengthens a run, and `NFSPREP_FUZZ_SEED` varies it.

use std::panic::{AssertUnwindSafe, catch_unwind};

const TOKENS: [&str; 24] = [
    "\0",
    "\n",
    "\r\n",
    "\t",
    " ",
    "\u{feff}",
    "é",
    "\u{2028}",
    "\"",
    "'",
    "\\",
    "\\\n",
    "=",
    ":",
    "#",
    "[",
    "]",
    "@",
    "://",
    "..",
    "/",
    "-",
    "4294967296",
    "18446744073709551616",
];

/// Calls `check` with damaged copies of the samples. It fails by panicking, and the input is then shown.
pub fn mutations(samples: &[&str], check: impl Fn(&str)) {
    let number = |name: &str, default: u64| std::env::var(name).map_or(default, |text| text.parse().expect("a number"));
    let mut random = fastrand::Rng::with_seed(number("NFSPREP_FUZZ_SEED", 1));
    for _ in 0..number("NFSPREP_FUZZ_CASES", 1000) {
        let mut bytes = random.choice(samples).unwrap().as_bytes().to_vec();
        for _ in 0..random.usize(1..5) {
            let start = random.usize(..=bytes.len());
            let end = (start + random.choice([0, 0, 1, 1, 4, 40, 4000]).unwrap()).min(bytes.len());
            let other = random.choice(samples).unwrap().as_bytes();
            let replacement = match random.u8(..4) {
                0 => Vec::new(),
                1 => vec![random.u8(..)],
                2 => random.choice(TOKENS).unwrap().into(),
                _ => other[random.usize(..=other.len())..].iter().take(random.usize(..40)).copied().collect(),
            };
            bytes.splice(start..end, replacement);
        }
        let text = String::from_utf8_lossy(&bytes);
        assert!(catch_unwind(AssertUnwindSafe(|| check(&text))).is_ok(), "the input was {text:?}");
    }
}
