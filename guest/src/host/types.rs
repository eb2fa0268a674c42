//! Which of a host's element types the core has too.

use std::ffi::c_int;
use std::sync::OnceLock;

use crate::abi::{TypeTraits, text};
use crate::core::{Core, TYPES};

type GetTraits = unsafe extern "C" fn(c_int) -> *const TypeTraits;

pub struct KnownTypes {
    /// Where the host and the core describe a type.
    traits: [GetTraits; 2],
    are_known: [OnceLock<bool>; TYPES],
}

impl KnownTypes {
    pub fn new(host_traits: GetTraits, core: &Core) -> Self {
        Self { traits: [host_traits, core.get_type_traits], are_known: [const { OnceLock::new() }; _] }
    }

    /// Whether the core means the same by `dtype`, a type that the host has used.
    pub fn contains(&self, dtype: c_int) -> bool {
        let known = usize::try_from(dtype).ok().and_then(|index| self.are_known.get(index));
        // SAFETY: the host has used this number, and the core has traits for all below `TYPES`.
        known.is_some_and(|known| *known.get_or_init(|| unsafe { are_alike(self.traits.map(|of| &*of(dtype))) }))
    }
}

/// Whether two libraries give a type the same name and size, and read the same values from a block of it.
///
/// # Safety
/// The traits are a library's own.
unsafe fn are_alike(pair: [&TypeTraits; 2]) -> bool {
    // SAFETY: the names are constants.
    let [a, b] = pair.map(|traits| (unsafe { text(traits.name) }, traits.block_len, traits.block_bytes));
    if a != b {
        return false;
    }
    // Bytes below 0x78 make finite scales in every format. The words align the block.
    let byte = |index: usize| ((37 * index + 50) % 0x78) as u8;
    let word = |first: usize| u64::from_ne_bytes(std::array::from_fn(|index| byte(8 * first + index)));
    let block: Vec<_> = (0..pair[0].block_bytes.div_ceil(8)).map(word).collect();
    let decode = |traits: &TypeTraits| {
        let mut values = vec![0f32; traits.block_len as usize];
        // SAFETY: both slices hold one block.
        unsafe { traits.to_float?(block.as_ptr().cast(), values.as_mut_ptr(), traits.block_len) };
        Some(values)
    };
    match pair.map(decode) {
        [Some(a), Some(b)] => {
            let largest = a.iter().fold(0f32, |largest, value| largest.max(value.abs()));
            a.iter().zip(&b).all(|(a, b)| a == b || (a - b).abs() <= 1e-5 * largest)
        }
        _ => !pair[0].is_quantized,
    }
}
