//! Looks up the codebook entries of 16 rows at once.

use std::mem::MaybeUninit;

use crate::simd::vector::{BYTES, LANES, Vector};

/// `LEN` entries, each a word of fields that are `BITS` wide with as many clear bits between them.
pub struct Codebook<const LEN: usize, const BITS: usize> {
    words: [u32; LEN],
    /// Each entry with its high half moved into the gaps of the low one.
    folded: [u16; LEN],
}

impl<const LEN: usize, const BITS: usize> Codebook<LEN, BITS> {
    /// The fields of a half.
    const FIELDS: u32 = 0xffff / ((1 << BITS) + 1);

    pub const fn new(words: [u32; LEN]) -> Self {
        assert!(LEN.is_power_of_two());
        let (mut folded, mut index) = ([0; LEN], 0);
        while index < LEN {
            assert!(words[index] & !(Self::FIELDS * 0x0001_0001) == 0);
            folded[index] = (words[index] | (words[index] >> 16 << BITS)) as u16;
            index += 1;
        }
        Self { words, folded }
    }

    /// Prepares the `COUNT` vectors of entries of a block. `pairs` gives their indices, one in each half of a lane; bits
    /// past the codebook's length are ignored.
    #[inline(always)]
    pub fn entries<'a, V: Vector, const COUNT: usize>(
        &'a self,
        room: &'a mut MaybeUninit<[V; COUNT]>,
        pairs: impl Fn(usize) -> V,
    ) -> Entries<'a, V, LEN, BITS, COUNT> {
        const { assert!(COUNT <= 64 && COUNT.is_multiple_of(2)) };
        let (first, mask) = (room.as_mut_ptr().cast::<u8>(), V::splat(LEN as u32 - 1));
        unroll!(eight in [0, 1, 2, 3, 4, 5, 6, 7] {
            unroll!(place in [0, 1, 2, 3] {
                let pair = 4 * eight + place;
                if 2 * pair < COUNT {
                    let indices = pairs(pair);
                    // SAFETY: the room has two vectors for each pair.
                    unsafe {
                        if const { LEN <= V::LONGEST_LOOKUP } {
                            indices.lookup_halves(&self.folded).store(first.add(BYTES * pair));
                        } else {
                            (indices & mask).store(first.add(BYTES * 2 * pair));
                            (indices.shift_right(16) & mask).store(first.add(BYTES * (2 * pair + 1)));
                        }
                    }
                }
            });
        });
        // Hidden from the compiler, indices are loaded one by one, which costs less than taking their vectors apart.
        Entries { codebook: self, room: std::hint::black_box(room) }
    }
}

pub struct Entries<'a, V, const LEN: usize, const BITS: usize, const COUNT: usize> {
    codebook: &'a Codebook<LEN, BITS>,
    /// The folded entries of each pair where the vector looks them up, else the indices of each vector.
    room: &'a MaybeUninit<[V; COUNT]>,
}

impl<V: Vector, const LEN: usize, const BITS: usize, const COUNT: usize> Entries<'_, V, LEN, BITS, COUNT> {
    #[inline(always)]
    pub fn get(&self, vector: usize) -> V {
        assert!(vector < COUNT);
        let stored = self.room.as_ptr().cast::<[u32; LANES]>();
        if const { LEN > V::LONGEST_LOOKUP } {
            // SAFETY: this vector was stored, with every index masked to the codebook's length.
            return unsafe { V::gather(&self.codebook.words, &*stored.add(vector)) };
        }
        // SAFETY: this pair was stored.
        let (pair, fields) = (unsafe { V::load(stored.add(vector / 2).cast()) }, Codebook::<LEN, BITS>::FIELDS);
        let (low, high) = match vector % 2 {
            0 => (pair, pair.shift_left(16 - BITS)),
            _ => (pair.shift_right(16), pair.shift_right(BITS)),
        };
        (low & V::splat(fields)) | (high & V::splat(fields << 16))
    }

    /// The four entries of a group, each of which serves two steps.
    #[inline(always)]
    pub fn of_group(&self, group: usize) -> [V; 4] {
        [self.get(4 * group), self.get(4 * group + 1), self.get(4 * group + 2), self.get(4 * group + 3)]
    }
}
