//! Constant weights in a layout of our own.

use std::fmt;
use std::sync::Arc;

use super::node::blame;
use super::op::{Op, View};
use super::{DType, Keep, Tensor};
use crate::error::Result;
use crate::kernel::matmul::packed::{Integers, PackedMatrix, Records, Rounding};
use crate::simd::Level;

/// The matrix of a linear layer, `[outputs, inputs]`, packed once for [`Tensor::packed_linear`] on the CPU.
///
/// It holds floats, or integers with any F32 scales and zero points, which ggml's types would have to round again. A clone
/// is cheap.
///
/// ```
/// use ggml::{InputRounding, PackedWeights, Tensor};
///
/// let weights = PackedWeights::int8(&Tensor::new(&[127.0, 1.0, 0.0, -254.0], &[2, 2])?)?;
/// let y = Tensor::new(&[1.0, 3.0], &[2])?.packed_linear(&weights, InputRounding::Exact)?;
/// assert_eq!(y.to_vec::<f32>()?, [130.0, -762.0]);
/// # Ok::<(), ggml::Error>(())
/// ```
#[derive(Clone)]
pub struct PackedWeights(Arc<PackedMatrix>);

/// Weights that are `(value - zero) * scale`.
#[derive(Clone, Copy, Debug)]
pub struct IntegerWeights<'a> {
    /// U8, with a row for each output. Of two 4-bit values in a byte, the first is the low half. Rows may be padded.
    pub values: &'a Tensor,
    /// 4 or 8.
    pub bits: usize,
    /// The values in a row.
    pub inputs: usize,
    /// The values that share a scale: a multiple of 16, or a whole row.
    pub block: usize,
    /// They broadcast to `[outputs, blocks]`.
    pub scales: &'a Tensor,
    /// As the scales. Without them, each is the middle of the range: 8 or 128.
    pub zeros: Option<&'a Tensor>,
}

/// What a product may do to its inputs. Integer weights are several times as fast with inputs of 8 bits.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum InputRounding {
    /// They stay F32.
    Exact,
    /// Each row of them may be rounded to 8 bits over its own range. Where the weights have blocks, each block may be.
    Dynamic,
    /// They are rounded to the nearest `(integer - zero) * scale`, for integers from -128 to 127.
    Fixed {
        /// Above 0.
        scale: f32,
        /// The integer that stands for 0.
        zero: i8,
    },
}

impl InputRounding {
    /// `x` as F32 after the rounding that must take place.
    pub fn applied(self, x: &Tensor) -> Result<Tensor> {
        let Self::Fixed { scale, zero } = self else { return x.astype(DType::F32) };
        (x / scale)?.round()?.clip(-128.0 - f32::from(zero), 127.0 - f32::from(zero))? * scale
    }
}

fn matrix_shape(weights: &Tensor) -> Result<[usize; 2]> {
    match *weights.shape() {
        [outputs, inputs] if weights.elements() > 0 => Ok([outputs, inputs]),
        _ => bail!("packed weights are a matrix with elements, not {weights:?}"),
    }
}

impl PackedWeights {
    /// Keeps every value, as F32.
    pub fn floats(weights: &Tensor) -> Result<Self> {
        let (shape @ [outputs, inputs], floats) = (matrix_shape(weights)?, weights.astype(DType::F32)?);
        // A transposed matrix is read where it lies.
        let (stored, steps) = match floats.recipe() {
            Some(recipe) if matches!(&recipe.op, Op::View(View::Permute(order)) if order[..] == [1, 0]) => {
                (recipe.sources[0].clone(), [1, outputs])
            }
            _ => (floats, [inputs, 1]),
        };
        let pack = |values: &[f32]| PackedMatrix::of_floats(Level::active(), shape, values, steps);
        Ok(Self(stored.as_slice().map_or_else(|_| pack(&stored.to_vec()?), pack)?.into()))
    }

    /// Rounds each row to integers from -127 to 127, under one scale.
    pub fn int8(weights: &Tensor) -> Result<Self> {
        let ([_, inputs], weights) = (matrix_shape(weights)?, weights.astype(DType::F32)?.contiguous()?);
        let scales = (weights.abs()?.max(Keep(-1))? / 127.0)?.maximum(f32::MIN_POSITIVE)?;
        let is_finite = scales.to_vec::<f32>()?.iter().all(|scale| scale.is_finite());
        ensure!(is_finite, OutOfRange: "int8 cannot hold {weights:?}, since some values are not finite");
        let values = ((&weights / &scales)?.round()? + 128.0)?.astype(DType::U8)?;
        Self::integers(IntegerWeights { values: &values, bits: 8, inputs, block: inputs, scales: &scales, zeros: None })
    }

    /// Keeps every value.
    pub fn integers(IntegerWeights { values, bits, inputs, block, scales, zeros }: IntegerWeights) -> Result<Self> {
        let [outputs, row_bytes] = matrix_shape(values)?;
        ensure!(matches!(bits, 4 | 8), Unsupported: "packed integers have 4 or 8 bits, not {bits}");
        ensure!(
            values.dtype() == DType::U8 && (1..=row_bytes * (8 / bits)).contains(&inputs),
            "{values:?} is not rows of u8 that hold {inputs} values of {bits} bits"
        );
        ensure!(
            block >= inputs || block > 0 && block.is_multiple_of(16),
            Unsupported: "a block of packed integers is a whole row or a multiple of 16, not {block}"
        );
        let for_each_block = |each: &Tensor| each.broadcast_to(&[outputs, inputs.div_ceil(block)])?.to_vec::<f32>();
        let (values, scales, zeros) =
            (values.to_bytes()?, for_each_block(scales)?, zeros.map(for_each_block).transpose()?);
        let integers = Integers { values: &values, bits, block, scales: &scales, zeros: zeros.as_deref() };
        Ok(Self(PackedMatrix::of_integers(Level::active(), [outputs, inputs], integers)?.into()))
    }

    /// The outputs and the inputs.
    pub fn shape(&self) -> [usize; 2] {
        [self.0.outputs, self.0.inputs]
    }
}

impl fmt::Debug for PackedWeights {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// # Packed weights
impl Tensor {
    /// `x @ weights.T`, as F32. What follows it for each element, such as a bias and an activation, is done in the same pass.
    pub fn packed_linear(&self, weights: &PackedWeights, rounding: InputRounding) -> Result<Self> {
        let (refusal, [outputs, inputs]) = (|error| blame("packed_linear", &[self], error), weights.shape());
        let Some(tokens) = self.shape().strip_suffix(&[inputs]) else {
            return Err(refusal(error!("{weights:?} need a last axis of {inputs}")));
        };
        let (mut x, matrix) = (self.clone(), weights.0.clone());
        let records = match rounding {
            InputRounding::Exact => None,
            InputRounding::Dynamic => Records::new(&matrix, Rounding::Dynamic),
            InputRounding::Fixed { scale, zero } => {
                if !(scale > 0.0 && scale.is_finite()) {
                    return Err(refusal(error!("the scale must be finite and above 0, not {scale}")));
                }
                let records = Records::new(&matrix, Rounding::Fixed { scale, zero });
                if records.is_none() {
                    x = rounding.applied(&x)?;
                }
                records
            }
        };
        Self::derive(Op::PackedProduct(matrix, records), &[&x], DType::F32, [tokens, &[outputs]].concat())
    }
}
