//! Copies of short runs of bytes, for which a call of `memcpy` costs more than the copy.

use super::vector::BYTES;

/// Fills `target` from `source`, which is as long. Use it inside `vectorized!`.
#[inline(always)]
pub fn copy<T: bytemuck::Pod>(source: &[T], target: &mut [T]) {
    assert_eq!(source.len(), target.len());
    // SAFETY: both slices have this size, and one is borrowed exclusively.
    unsafe { copy_raw(source.as_ptr().cast(), target.as_mut_ptr().cast(), size_of_val(source)) }
}

/// Moves whole words or vectors, of which the last overlaps the one before it.
///
/// # Safety
/// Both sides hold `len` bytes, and are apart.
#[inline(always)]
pub unsafe fn copy_raw(from: *const u8, to: *mut u8, len: usize) {
    macro_rules! piece {
        ($size:expr, $($at:expr),+) => {{
            $(to.add($at).copy_from_nonoverlapping(from.add($at), $size);)+
        }};
    }
    // SAFETY: each piece lies within the `len` bytes.
    unsafe {
        match len {
            BYTES.. => {
                piece!(BYTES, 0);
                let mut at = BYTES - to.addr() % BYTES;
                while at + BYTES < len {
                    piece!(BYTES, at);
                    at += BYTES;
                }
                piece!(BYTES, len - BYTES);
            }
            32.. => piece!(32, 0, len - 32),
            16.. => piece!(16, 0, len - 16),
            8.. => piece!(8, 0, len - 8),
            4.. => piece!(4, 0, len - 4),
            1.. => piece!(1, 0, len / 2, len - 1),
            0 => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_is_copied_at_every_alignment_and_nothing_more() {
        let source: Vec<u8> = (1..=255).collect();
        for (len, start) in (0..source.len()).flat_map(|len| (0..=BYTES).map(move |start| (len, start))) {
            let (mut found, mut expected) = ([0; 400], [0; 400]);
            copy(&source[..len], &mut found[start..][..len]);
            expected[start..][..len].copy_from_slice(&source[..len]);
            assert_eq!(found, expected);
        }
    }
}
