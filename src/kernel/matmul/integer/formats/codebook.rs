//! Gathers the codebook entries of 16 rows from memory.

use std::mem::MaybeUninit;

use crate::simd::vector::{LANES, Vector};

/// Prepares to gather the `COUNT` vectors of entries of a block. `pairs` gives their indices, one in each half of a lane;
/// bits past the codebook's length are ignored. The entries of a pair start eight weights apart.
#[inline(always)]
pub fn entries<'a, V: Vector, const COUNT: usize>(
    codebook: &'a [u32],
    room: &'a mut MaybeUninit<[V; COUNT]>,
    pairs: impl Fn(usize) -> V,
) -> Entries<'a, V, COUNT> {
    const { assert!(COUNT == 32 || COUNT == 64) };
    assert!(codebook.len().is_power_of_two());
    let (first, mask, apart) = (room.as_mut_ptr().cast::<V>(), V::splat(codebook.len() as u32 - 1), COUNT / 32);
    unroll!(eight in [0, 1, 2, 3, 4, 5, 6, 7] {
        unroll!(place in [0, 1, 2, 3] {
            let pair = 4 * eight + place;
            if 2 * pair < COUNT {
                let (indices, low) = (pairs(pair), pair / apart * 2 * apart + pair % apart);
                // SAFETY: the room has two vectors for each pair.
                unsafe {
                    first.add(low).write(indices & mask);
                    first.add(low + apart).write(indices.shift_right(16) & mask);
                }
            }
        });
    });
    // Hidden from the compiler, indices are loaded one by one, which costs less than taking their vectors apart.
    Entries { codebook, indices: std::hint::black_box(room) }
}

pub struct Entries<'a, V, const COUNT: usize> {
    codebook: &'a [u32],
    indices: &'a MaybeUninit<[V; COUNT]>,
}

impl<V: Vector, const COUNT: usize> Entries<'_, V, COUNT> {
    #[inline(always)]
    pub fn get(&self, vector: usize) -> V {
        assert!(vector < COUNT);
        // SAFETY: this vector was stored, with every index masked to the codebook's length.
        unsafe { V::gather(self.codebook, &*self.indices.as_ptr().cast::<[u32; LANES]>().add(vector)) }
    }

    /// The four entries of a group, each of which serves two steps.
    #[inline(always)]
    pub fn of_group(&self, group: usize) -> [V; 4] {
        [self.get(4 * group), self.get(4 * group + 1), self.get(4 * group + 2), self.get(4 * group + 3)]
    }
}
