//! A hash map keyed by a tensor's address.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use crate::error::Result;
use crate::tensor::TensorRef;

pub type TensorMap<V> = HashMap<TensorRef, V, BuildHasherDefault<AddressHasher>>;

/// One multiplication, since nobody chooses addresses to collide. The tensors of one page get neighbouring buckets, so a
/// walk in the order of their making seldom misses the cache.
#[derive(Default)]
pub struct AddressHasher(u64);

impl Hasher for AddressHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_usize(byte.into()));
    }

    #[inline]
    fn write_usize(&mut self, address: usize) {
        let (page, place) = (address as u64 >> 12, address as u64 >> 8 & 15);
        let product = u128::from(self.0 ^ page) * 0x9e37_79b9_7f4a_7c15;
        // The low bits choose the bucket, and the top seven tell neighbours apart.
        self.0 = (product as u64 ^ (product >> 64) as u64).wrapping_add(place | place << 57);
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

/// Makes room for `more` entries.
#[inline]
pub fn reserve_entries<V>(map: &mut TensorMap<V>, more: usize) -> Result<()> {
    let entries = map.len().saturating_add(more);
    map.try_reserve(more).map_err(|_| error!(OutOfMemory: "the system refused memory for a table of {entries} tensors"))
}
