//! Packs and unpacks codes, the small integers that a block stores for its values.
//!
//! They are unpacked sixteen at a time, one to each lane of a vector. They are packed eight at a time, from an *octet*: a
//! `u64` with one code in each byte, the first lowest.

use crate::simd::vector::{LANES, Vector};

/// One in every byte.
pub const ONES: u64 = 0x0101_0101_0101_0101;

#[inline(always)]
pub fn octet(bytes: &[u8], index: usize) -> u64 {
    u64::from_le_bytes(bytes.as_chunks().0[index])
}

/// The common layout: in each run of `SPAN` bytes, byte `j` holds codes `j`, `j + SPAN` and so on, of `BITS` bits each
/// and the first lowest.
pub struct Plane<const SPAN: usize, const BITS: usize>;

impl<const SPAN: usize, const BITS: usize> Plane<SPAN, BITS> {
    const MASK: u64 = ONES * ((1 << BITS) - 1);

    /// The word that holds octet `index`, and its shift there.
    #[inline(always)]
    fn place(index: usize) -> (usize, usize) {
        let (words, fields) = (SPAN / 8, 8 / BITS);
        (index / (words * fields) * words + index % words, index / words % fields * BITS)
    }

    /// The sixteen codes from `16 * index` on.
    #[inline(always)]
    pub fn get<V: Vector>(bytes: &[u8], index: usize) -> V {
        const { assert!(SPAN >= LANES) };
        let (word, shift) = Self::place(2 * index);
        V::from_bytes(&bytes.as_chunks().0[word / 2]).shift_right(shift) & V::splat((1 << BITS) - 1)
    }

    /// [`Self::get`] as two octets.
    #[inline(always)]
    pub fn octets(bytes: &[u8], index: usize) -> [u64; 2] {
        let (word, shift) = Self::place(2 * index);
        [octet(bytes, word) >> shift & Self::MASK, octet(bytes, word + 1) >> shift & Self::MASK]
    }

    /// Writes the low bits of the eight codes from `8 * index` on, into fields that are still zero.
    #[inline(always)]
    pub fn put(bytes: &mut [u8], index: usize, codes: u64) {
        let (word, shift) = Self::place(index);
        bytes.as_chunks_mut().0[word] = (octet(bytes, word) | (codes & Self::MASK) << shift).to_le_bytes();
    }
}

/// Gives lane `i` field `i` of `word`, where fields have one or two bits and the first is lowest.
#[inline(always)]
pub fn fields<V: Vector, const BITS: usize>(word: u32) -> V {
    // Multiplying moves each lane's own field to the top.
    let factors = const { table!(0, |lane| 1 << (32 - BITS * (lane + 1)); LANES) };
    V::splat(word).mul_words(V::from_words(&factors)).shift_right(32 - BITS)
}

/// Bits `16 * index` to `16 * index + 15` of a string of bits, one in each lane.
#[inline(always)]
pub fn sixteen_bits<V: Vector>(bytes: &[u8], index: usize) -> V {
    fields::<V, 1>(u16::from_le_bytes(bytes.as_chunks().0[index]).into())
}

/// Moves bit `i` to the bottom of byte `i`.
#[inline(always)]
pub const fn spread(bits: u8) -> u64 {
    (((bits as u64 * ONES) & 0x8040_2010_0804_0201) + 0x7f * ONES) >> 7 & ONES
}

/// Collects the bottom bit of each byte.
#[inline(always)]
pub const fn gather(octet: u64) -> u8 {
    ((octet & ONES).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8
}

/// Field `index` of a string of `BITS`-bit fields, the first lowest.
#[inline(always)]
pub fn field<const BITS: usize>(bytes: &[u8], index: usize) -> u8 {
    bytes[index * BITS / 8] >> (index * BITS % 8) & ((1 << BITS) - 1)
}

/// Writes the low bits of `value` into a [`field`] that is still zero.
#[inline(always)]
pub fn put_field<const BITS: usize>(bytes: &mut [u8], index: usize, value: u8) {
    bytes[index * BITS / 8] |= (value & ((1 << BITS) - 1)) << (index * BITS % 8);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_land_where_the_layouts_say() {
        for bits in 0..=255u8 {
            assert_eq!(spread(bits).to_le_bytes(), std::array::from_fn(|i| bits >> i & 1));
            assert_eq!(gather(spread(bits) | (0xfe * ONES)), bits);
        }
        let mut bytes = [0; 64];
        // Codes 168 to 175: the second run, its second field, from its byte 8.
        Plane::<32, 2>::put(&mut bytes, 21, 0x07);
        assert_eq!(Plane::<32, 2>::octets(&bytes, 10), [0, 3]);
        assert_eq!((bytes[40], bytes.iter().filter(|&&byte| byte != 0).count()), (3 << 2, 1));
    }
}
