//! The *epilogue*: what a kernel does to its results while they are in the cache. It scales, adds and activates, and gives
//! the bits that those ops give one by one.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::{Path, Row, RowReader, View};
use crate::error::Result;
use crate::simd::math::{at_least, at_most};
use crate::simd::vector::LANES;
use crate::tensor::Shape;

/// Elements that a function is applied to at a time.
const PIECE: usize = 512;

/// Applied in the order of the fields.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    pub scale: Option<Term<'a>>,
    /// Such as a bias and then a residual.
    pub addends: [Option<Term<'a>>; 2],
    pub activation: Option<Activation<'a>>,
}

/// Values for each element of the output.
#[derive(Clone, Copy)]
pub enum Term<'a> {
    /// Floats in the output's shape. Strides of zero repeat them.
    View(View<'a>),
    /// What the output held before the kernel began.
    Output,
}

/// The same part of some rows of the output, whose values are interleaved: sixteen of each row in turn, then the next
/// sixteen. So those of a single row simply follow each other.
pub struct Block<'a> {
    pub rows: usize,
    pub row_at: &'a dyn Fn(usize) -> Row,
    pub part: Range<usize>,
}

impl<'a> Epilogue<'a> {
    /// Adds the results to what the output holds.
    pub const ACCUMULATE: Self = Self { scale: None, addends: [Some(Term::Output), None], activation: None };

    pub fn terms(&self) -> impl Iterator<Item = Term<'a>> {
        self.scale.into_iter().chain(self.addends.into_iter().flatten())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.terms().next().is_none() && self.activation.is_none()
    }

    /// `earlier` is the output, for [`Term::Output`]. Only the block is read of it.
    pub fn apply(&self, block: &Block, earlier: Option<View>, values: &mut [f32]) -> Result<()> {
        self.apply_terms(block, earlier, values)?;
        self.activation.inspect(|activation| activation.apply(values));
        Ok(())
    }

    /// [`Self::apply`] for consecutive elements, from number `first` on, of an output of this shape.
    pub fn apply_from(&self, shape: Shape, first: usize, values: &mut [f32]) -> Result<()> {
        let ([len, n1, n2, _], mut done) = (shape, 0);
        while done < values.len() {
            let (row, start) = ((first + done) / len, (first + done) % len);
            let (row, count) = ([row % n1, row / n1 % n2, row / n1 / n2], (len - start).min(values.len() - done));
            let block = Block { rows: 1, row_at: &|_| row, part: start..start + count };
            self.apply_terms(&block, None, &mut values[done..][..count])?;
            done += count;
        }
        self.activation.inspect(|activation| activation.apply(values));
        Ok(())
    }

    fn apply_terms(&self, block: &Block, earlier: Option<View>, values: &mut [f32]) -> Result<()> {
        let view_of = |term| match term {
            Term::View(view) => Ok(view),
            Term::Output => {
                Path::TermInPlace.note();
                earlier.ok_or_else(|| error!(Unsupported: "this kernel cannot read its own output"))
            }
        };
        if let Some(scale) = self.scale {
            combine(view_of(scale)?, block, values, |value, factor| value * factor)?;
        }
        for addend in self.addends.into_iter().flatten() {
            combine(view_of(addend)?, block, values, |value, term| value + term)?;
        }
        Ok(())
    }
}

/// Whether all the elements of a row are the same one.
pub(super) fn is_constant_in_rows<A>(term: &super::Strided<A>) -> bool {
    term.layout.strides[0] == 0 || term.shape()[0] == 1
}

fn combine(term: View, block: &Block, values: &mut [f32], operation: impl Fn(f32, f32) -> f32) -> Result<()> {
    let (is_constant, len) = (is_constant_in_rows(&term), block.part.len());
    let mut reader = RowReader::new(if is_constant { term.narrowed(0, 0..1) } else { term });
    let (whole, rest, pitch) = (len / LANES, len % LANES, block.rows * LANES);
    vectorized! {
        for index in 0..block.rows {
            let terms = reader.part((block.row_at)(index), if is_constant { 0..1 } else { block.part.clone() })?;
            let values = &mut values[index * LANES..];
            let mut combine_vector = inlined!(|vector: usize, terms: &[f32; LANES]| {
                let values: &mut [f32; LANES] = values[vector * pitch..].first_chunk_mut().expect("the block has it");
                *values = std::array::from_fn(|lane| operation(values[lane], terms[lane]));
            });
            if is_constant {
                let terms = [terms[0]; LANES];
                for vector in 0..whole {
                    combine_vector(vector, &terms);
                }
            } else {
                for (vector, terms) in terms.as_chunks().0.iter().enumerate() {
                    combine_vector(vector, terms);
                }
            }
            for lane in 0..rest {
                let value = &mut values[whole * pitch + lane];
                *value = operation(*value, terms[if is_constant { 0 } else { whole * LANES + lane }]);
            }
        }
        Ok(())
    }
}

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
