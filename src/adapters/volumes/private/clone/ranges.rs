//! Sets of bytes of a file.

use std::ops::Range;

/// In order, and none touches the next.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ranges(Vec<Range<u64>>);

impl FromIterator<Range<u64>> for Ranges {
    fn from_iter<T: IntoIterator<Item = Range<u64>>>(ranges: T) -> Self {
        let mut sorted = Vec::from_iter(ranges.into_iter().filter(|range| !range.is_empty()));
        sorted.sort_by_key(|range| range.start);
        let mut joined = Vec::<Range<u64>>::new();
        for range in sorted {
            match joined.last_mut() {
                Some(last) if last.end >= range.start => last.end = last.end.max(range.end),
                _ => joined.push(range),
            }
        }
        Self(joined)
    }
}

impl Ranges {
    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().cloned()
    }

    pub fn bytes(&self) -> u64 {
        self.iter().map(|range| range.end - range.start).sum()
    }

    pub fn without(&self, others: &Self) -> Self {
        let (mut left, mut others) = (Vec::new(), others.0.as_slice());
        for Range { mut start, end } in self.iter() {
            others = &others[others.partition_point(|other| other.end <= start)..];
            for other in others.iter().take_while(|other| other.start < end) {
                left.push(start..other.start);
                start = other.end;
            }
            left.push(start..end);
        }
        left.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn any_ranges() -> impl Strategy<Value = Vec<Range<u64>>> {
        prop::collection::vec((0..60_u64, 0..12_u64).prop_map(|(start, length)| start..start + length), 0..8)
    }

    proptest! {
        #![proptest_config(crate::fuzz::config())]

        #[test]
        fn they_behave_as_sets_of_numbers(one in any_ranges(), other in any_ranges()) {
            let numbers = |ranges: &[Range<u64>]| BTreeSet::from_iter(ranges.iter().cloned().flatten());
            let left = Ranges::from_iter(one.clone()).without(&Ranges::from_iter(other.clone()));
            prop_assert_eq!(numbers(&left.0), &numbers(&one) - &numbers(&other));
            prop_assert_eq!(left.bytes() as usize, numbers(&left.0).len());
        }
    }
}
