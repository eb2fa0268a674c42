//! Copies of results, and how far two may differ.

use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::attention::{self, Rounding};
use crate::kernel::{Exec, RowReader, Scratch, View, ViewMut};
use crate::ops::matmul;
use crate::simd::Level;
use crate::tensor::{Layout, Op, TensorRef};

/// Sums in another order. It is well above their usual error, so that a report means a fault.
const REORDERED: f32 = 1e-3;
/// A product whose inputs the tuned kernels round to BF16, or attention whose queries they do.
const BF16_INPUTS: f32 = 3e-2;
/// Attention over a quantized cache, whose queries and weights they may round to 16 bits.
const HALF_QUERIES: f32 = 1e-2;

/// Where terms cancel, the error of their sum is at most this share of the sum of their magnitudes.
const CANCELLED: f32 = 2e-6;
const CANCELLED_IN_BF16: f32 = 2e-3;
/// Smaller results count as being of this size, since formulas may have absolute errors near zero.
const SMALLEST_SIZE: f32 = 0.01;

/// How far an element may lie from the one that is wanted.
#[derive(Clone, Copy)]
pub struct Bound {
    /// Of the largest of `floor`, the element, and the root mean square of its row and of the result.
    share: f32,
    floor: f32,
    share_of_terms: f32,
}

impl Bound {
    pub const EXACT: Self = Self { share: 0.0, floor: 0.0, share_of_terms: 0.0 };

    /// Between the tuned and the reference path.
    pub fn of_kernel(node: TensorRef, exec: &Exec) -> Self {
        let sums = Self::of_sums(node, 0.0);
        if let (Op::FlashAttnExt, [Some(queries), Some(keys), Some(values)]) =
            (node.op(), [0, 1, 2].map(|at| node.src(at)))
        {
            let share = match attention::rounding([queries, keys, values].map(TensorRef::layout), Level::active()) {
                Some(Rounding::Bf16) => BF16_INPUTS,
                Some(Rounding::Halves) => HALF_QUERIES,
                None => return sums,
            };
            return Self { share, ..sums };
        }
        let rounds = Level::active().has_bf16_products() && matmul::may_round_inputs_to_bf16(node, exec);
        if rounds { Self { share: BF16_INPUTS, share_of_terms: CANCELLED_IN_BF16, ..sums } } else { sums }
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
        Self { share: REORDERED + step, floor: size.max(SMALLEST_SIZE), share_of_terms: CANCELLED }
    }

    /// Also allows for sums whose terms have these `magnitudes` in all.
    pub fn with_terms(self, magnitudes: f32) -> Self {
        Self { floor: self.floor.max(magnitudes * self.share_of_terms / self.share), ..self }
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

    /// The largest root mean square difference of a row from another library's, as a share of the size of that row or of
    /// the result. Where the other has NaN, or has overflowed if it `may_overflow`, any value will do.
    pub fn distance_from(&self, theirs: &Self, may_overflow: bool) -> Result<f64> {
        if self.bytes[..] == theirs.bytes[..] {
            return Ok(0.0);
        }
        if self.layout.dtype.is_integer() {
            return Ok(f64::INFINITY);
        }
        let (floor, mut largest) = (f64::from(theirs.size()?.max(SMALLEST_SIZE)), 0f64);
        let [mut ours, mut theirs] = [self, theirs].map(|snapshot| RowReader::new(snapshot.view()));
        for row in self.view().rows(0..self.layout.rows()) {
            let (ours, theirs) = (ours.row(row)?, theirs.row(row)?);
            let squared = |(&ours, &theirs): (&f32, &f32)| match () {
                () if ours == theirs || theirs.is_nan() || may_overflow && theirs.is_infinite() => 0.0,
                () if ours.is_nan() => f64::INFINITY,
                () => (f64::from(ours) - f64::from(theirs)).powi(2),
            };
            let difference = ours.iter().zip(theirs).map(squared).sum::<f64>() / ours.len() as f64;
            largest = largest.max(difference.sqrt() / floor.max(mean_square(theirs).sqrt()));
        }
        Ok(largest)
    }

    /// The bits of the values that `indices` picks from each row. It holds equally many for each.
    pub fn picked_by(&self, indices: &Self, in_any_order: bool) -> Result<Vec<Option<u32>>> {
        let indices: Vec<i32> = indices.bytes.as_chunks().0.iter().map(|&bytes| i32::from_ne_bytes(bytes)).collect();
        let (mut reader, mut picked, rows) = (RowReader::new(self.view()), Vec::new(), self.layout.rows());
        for (row, indices) in self.view().rows(0..rows).zip(indices.chunks(indices.len() / rows)) {
            let (values, start) = (reader.row(row)?, picked.len());
            // Adding zero makes -0 and 0 the same.
            picked.extend(indices.iter().map(|&index| values.get(index as usize).map(|value| (value + 0.0).to_bits())));
            if in_any_order {
                picked[start..].sort_unstable();
            }
        }
        Ok(picked)
    }
}

fn mean_square(values: &[f32]) -> f64 {
    let squares = values.iter().filter(|value| value.is_finite()).map(|&value| f64::from(value).powi(2));
    squares.sum::<f64>() / values.len() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows_of_two(values: &[f32]) -> Snapshot {
        Snapshot::of(&Exec::serial(false), View::over(values, [2, values.len() / 2, 1, 1])).unwrap()
    }

    fn difference(found: &[f32], wanted: &[f32], bound: Bound) -> Option<String> {
        rows_of_two(found).first_difference(&rows_of_two(wanted), bound).unwrap()
    }

    #[test]
    fn the_worst_row_sets_the_distance_and_the_other_library_s_overflow_is_excused() {
        let distance = |ours: &[f32], theirs: &[f32], may_overflow| {
            rows_of_two(ours).distance_from(&rows_of_two(theirs), may_overflow).unwrap()
        };
        let (theirs, mut ours) = ([2.0; 200], [2.0; 200]);
        ours[100..102].fill(3.0);
        assert_eq!(distance(&ours, &theirs, false), 0.5);
        assert_eq!(distance(&[1.0, 5.0], &[1.0, f32::NAN], false), 0.0);
        assert_eq!(distance(&[1.0, 7e4], &[1.0, f32::INFINITY], true), 0.0);
        assert_eq!(distance(&[1.0, 7e4], &[1.0, f32::INFINITY], false), f64::INFINITY);
        assert_eq!(distance(&[1.0, f32::NAN], &[1.0, 1.0], true), f64::INFINITY);
    }

    #[test]
    fn indices_are_compared_by_the_values_that_they_pick() {
        let picked = |indices: [i32; 4], in_any_order| {
            let indices = rows_of_two(&indices.map(|index| f32::from_bits(index as u32)));
            rows_of_two(&[0.0, -0.0, 1.0, 2.0]).picked_by(&indices, in_any_order).unwrap()
        };
        assert_eq!(picked([0, 1, 0, 1], false), picked([1, 0, 0, 1], false));
        assert_ne!(picked([0, 1, 0, 1], false), picked([0, 1, 1, 0], false));
        assert_eq!(picked([0, 1, 0, 1], true), picked([0, 1, 1, 0], true));
        assert_ne!(picked([0, 1, 0, 1], true), picked([0, 2, 0, 1], true));
    }

    #[test]
    fn the_first_element_beyond_the_bound_is_named() {
        let (wanted, loose) =
            ([1.0, f32::NAN, 0.0, f32::NEG_INFINITY], Bound { share: 1e-3, floor: 1.0, ..Bound::EXACT });
        assert_eq!(difference(&[1.0, -f32::NAN, -0.0, f32::NEG_INFINITY], &wanted, Bound::EXACT), None);
        assert_eq!(difference(&[1.0005, f32::INFINITY, 0.0005, f32::NAN], &wanted, loose), None);
        let off = |found: [f32; 4], bound| difference(&found, &wanted, bound).unwrap();
        assert_eq!(off([1.0, f32::NAN, 0.01, 0.0], loose), "element [0, 1, 0, 0] is 0.01, not 0");
        assert_eq!(off([1.0, 2.0, 0.0, 0.0], loose), "element [1, 0, 0, 0] is 2, not NaN");
        assert_eq!(off([f32::NAN; 4], loose), "element [0, 0, 0, 0] is NaN, not 1");
        assert_eq!(off([1.0005, f32::NAN, 0.0, 0.0], Bound::EXACT), "element [0, 0, 0, 0] is 1.0005, not 1");
    }
}
