//! A function that a kernel applies to its results before they leave the cache.

use std::mem::MaybeUninit;

use crate::simd::math::{at_least, at_most};

/// Elements that a function is applied to at a time.
const PIECE: usize = 512;

/// Maps its operand to a result of the same length.
type Pointwise<'a> = &'a (dyn Fn([&[f32]; 1], &mut [f32]) + Sync);

#[derive(Clone, Copy)]
pub enum Activation<'a> {
    /// To the least and the greatest value.
    Clamp([f32; 2]),
    Function(Pointwise<'a>),
}

impl Activation<'_> {
    #[inline(never)]
    pub fn apply(self, values: &mut [f32]) {
        match self {
            Self::Clamp([least, most]) => {
                vectorized!(values.iter_mut().for_each(|x| *x = at_least(at_most(*x, most), least)))
            }
            Self::Function(function) => {
                let mut copy = [MaybeUninit::uninit(); PIECE];
                for piece in values.chunks_mut(PIECE) {
                    function([copy[..piece.len()].write_copy_of_slice(piece)], piece);
                }
            }
        }
    }
}
