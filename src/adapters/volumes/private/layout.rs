//! How large a claim's file must be, so that `df` shows the claim's size.

use crate::host::ext4::BLOCK_BYTES;

const MIB: u64 = 1 << 20;
pub const LEAST_BYTES: u64 = 16 * MIB;
/// With its overhead, that stays below the 2^32 blocks up to which an ext4 can grow by reserved descriptors.
pub const MOST_BYTES: u64 = 15 << 40;

const GROUP_BYTES: u64 = 128 * MIB;
/// One for each 16 KiB. The number is the same for every group that is added later, so even the smallest volume has it.
const INODES_IN_A_GROUP: u64 = 8192;
pub const INODE_BYTES: u64 = 256;
/// Its inodes, and two bitmaps.
const GROUP_OVERHEAD: u64 = INODES_IN_A_GROUP * INODE_BYTES + 2 * BLOCK_BYTES;

pub fn journal_mebibytes(claimed: u64) -> u64 {
    (claimed / 64 / MIB).clamp(4, 128)
}

pub fn file_bytes(claimed: u64) -> u64 {
    // The copies of the superblock and of the groups' descriptors take less than the last two terms.
    let payload = claimed + journal_mebibytes(claimed) * MIB + claimed / 256 + MIB / 8;
    let groups = payload.div_ceil(GROUP_BYTES - GROUP_OVERHEAD);
    // A last group with no room for its own tables would be dropped.
    let least_last_group = (3 * MIB + claimed / 1024).min(GROUP_BYTES);
    let whole_groups = (groups - 1) * GROUP_BYTES;
    (payload + groups * GROUP_OVERHEAD).max(whole_groups + least_last_group).next_multiple_of(16 * BLOCK_BYTES)
}

pub fn inodes(claimed: u64) -> u64 {
    file_bytes(claimed).div_ceil(GROUP_BYTES) * INODES_IN_A_GROUP
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_overhead_is_some_mebibytes_or_some_percent() {
        assert_eq!([16, 1024, 102_400].map(|claimed| file_bytes(claimed * MIB) / MIB), [22, 1062, 104_568]);
        assert!(file_bytes(MOST_BYTES) / BLOCK_BYTES < 1 << 32 && inodes(MOST_BYTES) < 1 << 32);
    }

    proptest! {
        #![proptest_config(crate::fuzz::config())]

        #[test]
        fn a_larger_claim_never_has_a_smaller_file(scale in 0..20_u32, claimed in LEAST_BYTES..2 * LEAST_BYTES, more in 0..8 * MIB) {
            let claimed = claimed << scale;
            prop_assert!(file_bytes(claimed + more) >= file_bytes(claimed));
            prop_assert!(inodes(claimed) >= claimed / (16 << 10));
        }
    }
}
