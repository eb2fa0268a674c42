//! The set of a graph's tensors. Plugins inline the lookup, so the hash, the probing and the bitmap are fixed.

use crate::error::Result;
use crate::tensor::TensorRef;

/// C: struct ggml_hash_set
#[repr(C)]
#[derive(Clone, Copy)]
pub struct HashSet {
    size: usize,
    used: *mut u32,
    keys: *mut TensorRef,
}

impl HashSet {
    /// The slots of a set that must have `minimum`: the first prime from a power of two that is large enough.
    pub fn size_for(minimum: usize) -> usize {
        const PRIME_GAPS: [usize; 32] = [
            1, 1, 1, 3, 1, 5, 3, 3, 1, 9, 7, 5, 3, 17, 27, 3, 1, 29, 3, 21, 7, 17, 15, 9, 43, 35, 15, 29, 3, 11, 3, 11,
        ];
        let mut primes = PRIME_GAPS.iter().enumerate().map(|(power, gap)| (1 << power) + gap);
        primes.find(|&prime| prime >= minimum).unwrap_or(minimum | 1)
    }

    /// An empty set.
    ///
    /// # Safety
    /// `used` holds `size` bits in whole words and `keys` holds `size` pointers, for as long as the set is used.
    pub(super) unsafe fn new(size: usize, used: *mut u32, keys: *mut TensorRef) -> Self {
        let set = Self { size, used, keys };
        set.clear();
        set
    }

    pub fn size(self) -> usize {
        self.size
    }

    pub fn clear(self) {
        // SAFETY: the bitmap has this many words.
        unsafe { self.used.write_bytes(0, self.size.div_ceil(32)) }
    }

    #[inline]
    pub fn key(self, slot: usize) -> Option<TensorRef> {
        assert!(slot < self.size);
        // SAFETY: the slot is in range, and its key was written when its bit was set.
        unsafe { (self.used.add(slot / 32).read() >> (slot % 32) & 1 == 1).then(|| self.keys.add(slot).read()) }
    }

    /// The slot that holds `tensor` or is free for it.
    #[inline]
    fn probe(self, tensor: TensorRef) -> Option<usize> {
        let home = (tensor.as_ptr().addr() >> 4).checked_rem(self.size)?;
        (home..self.size).chain(0..home).find(|&slot| self.key(slot).is_none_or(|key| key == tensor))
    }

    #[inline]
    pub fn find(self, tensor: TensorRef) -> Option<usize> {
        self.probe(tensor).filter(|&slot| self.key(slot).is_some())
    }

    /// Returns the tensor's slot, and whether it is new there.
    pub fn insert(self, tensor: TensorRef) -> Result<(usize, bool)> {
        let slot = self.probe(tensor).ok_or_else(|| error!(OutOfMemory: "all {} slots are taken", self.size))?;
        let new = self.key(slot).is_none();
        // SAFETY: `key` has checked the slot.
        unsafe {
            *self.used.add(slot / 32) |= 1 << (slot % 32);
            self.keys.add(slot).write(tensor);
        }
        Ok((slot, new))
    }
}
