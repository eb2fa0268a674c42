//! A hash map keyed by a tensor's address.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use crate::error::Result;
use crate::tensor::TensorRef;

pub type TensorMap<V> = HashMap<TensorRef, V, BuildHasherDefault<AddressHasher>>;

/// One multiplication, since nobody chooses addresses to collide.
#[derive(Default)]
pub struct AddressHasher(u64);

impl Hasher for AddressHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_usize(byte.into()));
    }

    #[inline]
    fn write_usize(&mut self, address: usize) {
        let product = u128::from(self.0 ^ address as u64) * 0x9e37_79b9_7f4a_7c15;
        self.0 = product as u64 ^ (product >> 64) as u64;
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
