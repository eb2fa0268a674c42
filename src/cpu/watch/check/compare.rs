//! Copies of results, and how far two may differ.

use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Exec, RowReader, Scratch, View, ViewMut};
use crate::ops::matmul;
use crate::simd::Level;
use crate::tensor::{Layout, Op, TensorRef};

/// Sums in another order. It is well above their usual error, so that a report means a fault.
const REORDERED: f32 = 1e-3;
/// A product whose inputs the tuned kernels round to BF16.
const BF16_INPUTS: f32 = 3e-2;

/// Where terms cancel, the error of their sum is at most this share of the sum of their magnitudes.
const CANCELLED: f32 = 2e-6;
/// Smaller results count as being of this size, since formulas may have absolute errors near zero.
const SMALLEST_SIZE: f32 = 0.01;

/// How far an element may lie from the one that is wanted.
#[derive(Clone, Copy)]
pub struct Bound {
    /// Of the largest of `floor`, the element, and the root mean square of its row and of the result.
    share: f32,
    floor: f32,
}

impl Bound {
    pub const EXACT: Self = Self { share: 0.0, floor: 0.0 };

    /// Between the tuned and the reference path.
    pub fn of_kernel(node: TensorRef, exec: &Exec) -> Self {
        let sums = Self::of_sums(node, 0.0);
        let rounds = Level::active().has_bf16_products() && matmul::may_round_inputs_to_bf16(node, exec);
        if rounds { Self { share: BF16_INPUTS, ..sums } } else { sums }
    }

    /// For a node that comes from sums of this size, which were added in another order.
    pub fn of_sums(node: TensorRef, size: f32) -> Self {
        // The two may round to neighbouring values of the type.
        let step = match node.dtype() {
            Type::F16 => half::f16::EPSILON.to_f32(),
            Type::BF16 => half::bf16::EPSILON.to_f32(),
            // A copy encodes the same floats either way.
            dtype if dtype.is_quantized() && !matches!(node.op(), Op::Cpy | Op::Dup | Op::Cont | Op::SetRows) => 1.0,
            _ => 0.0,
        };
        Self { share: REORDERED + step, floor: size.max(SMALLEST_SIZE) }
    }

    /// Also allows for sums whose terms have these `magnitudes` in all.
    pub fn with_terms(self, magnitudes: f32) -> Self {
        Self { floor: self.floor.max(magnitudes * CANCELLED / self.share), ..self }
    }
}

/// The elements of a view, contiguous.
pub struct Snapshot {
    bytes: Scratch<u8>,
    layout: Layout,
}

impl Snapshot {
    pub fn of(exec: &Exec, view: View) -> Result<Self> {
        let layout = Layout::contiguous(view.dtype(), view.shape())?;
        let mut snapshot = Self { bytes: Scratch::new(layout.span())?, layout };
        exec.copy(view, snapshot.view_mut()).map(|()| snapshot)
    }

    pub fn view(&self) -> View<'_> {
        View::over_bytes(&self.bytes, self.layout)
    }

    pub fn view_mut(&mut self) -> ViewMut<'_> {
        ViewMut::over_bytes(&mut self.bytes, self.layout)
    }

    /// The root mean square of the finite elements.
    pub fn size(&self) -> Result<f32> {
        let (mut reader, mut total) = (RowReader::new(self.view()), 0.0);
        for row in self.view().rows(0..self.layout.rows()) {
            total += mean_square(reader.row(row)?);
        }
        Ok((total / self.layout.rows() as f64).sqrt() as f32)
    }

    /// Describes the first element that lies too far from the `wanted` one.
    pub fn first_difference(&self, wanted: &Self, bound: Bound) -> Result<Option<String>> {
        if self.bytes[..] == wanted.bytes[..] {
            return Ok(None);
        }
        let (dtype, floor) = (self.layout.dtype, bound.floor.max(wanted.size()?));
        let [mut ours, mut theirs] = [self, wanted].map(|snapshot| RowReader::new(snapshot.view()));
        for row @ [i1, i2, i3] in self.view().rows(0..self.layout.rows()) {
            let (found, wanted) = (ours.row(row)?, theirs.row(row)?);
            let (floor, share) =
                (floor.max(mean_square(wanted).sqrt() as f32), if dtype.is_integer() { 0.0 } else { bound.share });
            let agrees = |(&found, &wanted): (&f32, &f32)| match wanted.is_finite() {
                true => (found - wanted).abs() <= share * floor.max(wanted.abs()),
                // Whether sums end in an infinity or in NaN depends on their order.
                false => !found.is_finite() && found != -wanted,
            };
            if let Some(i0) = found.iter().zip(wanted).position(|pair| !agrees(pair)) {
                return Ok(Some(format!("element {:?} is {}, not {}", [i0, i1, i2, i3], found[i0], wanted[i0])));
            }
        }
        // Integers may differ beyond the precision of floats.
        Ok(dtype.is_integer().then(|| "the last digits of an integer are not the same".into()))
    }
}

fn mean_square(values: &[f32]) -> f64 {
    let squares = values.iter().filter(|value| value.is_finite()).map(|&value| f64::from(value).powi(2));
    squares.sum::<f64>() / values.len() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn difference(found: &[f32], wanted: &[f32], bound: Bound) -> Option<String> {
        let [found, wanted] =
            [found, wanted].map(|values| Snapshot::of(&Exec::serial(false), View::over(values, [2, 2, 1, 1])).unwrap());
        found.first_difference(&wanted, bound).unwrap()
    }

    #[test]
    fn the_first_element_beyond_the_bound_is_named() {
        let (wanted, loose) = ([1.0, f32::NAN, 0.0, f32::NEG_INFINITY], Bound { share: 1e-3, floor: 1.0 });
        assert_eq!(difference(&[1.0, -f32::NAN, -0.0, f32::NEG_INFINITY], &wanted, Bound::EXACT), None);
        assert_eq!(difference(&[1.0005, f32::INFINITY, 0.0005, f32::NAN], &wanted, loose), None);
        let off = |found: [f32; 4], bound| difference(&found, &wanted, bound).unwrap();
        assert_eq!(off([1.0, f32::NAN, 0.01, 0.0], loose), "element [0, 1, 0, 0] is 0.01, not 0");
        assert_eq!(off([1.0, 2.0, 0.0, 0.0], loose), "element [1, 0, 0, 0] is 2, not NaN");
        assert_eq!(off([f32::NAN; 4], loose), "element [0, 0, 0, 0] is NaN, not 1");
        assert_eq!(off([1.0005, f32::NAN, 0.0, 0.0], Bound::EXACT), "element [0, 0, 0, 0] is 1.0005, not 1");
    }
}
