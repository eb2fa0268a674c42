//! What is added to the scores: minus infinity for a hidden key, and any bias.

use std::ffi::CStr;

use crate::array::formula::PIECE;
use crate::array::operand::typed_mut;
use crate::array::{Axis, DType, Geometry, Operand};
use crate::error::Result;
use crate::kernel::{Exec, OwnKernel};

/// Booleans that say which keys are seen, or floats that are added.
#[derive(Clone)]
pub struct Term {
    pub input: usize,
    /// `[batch, heads, queries, keys]`, in which a length of 1 is repeated. Beside a cache it may have more keys.
    pub operand: Operand,
}

#[derive(Clone)]
pub struct Offsets {
    pub terms: Vec<Term>,
    /// Hides the keys after each query. The last query stands at the last key.
    pub causal: bool,
}

impl Offsets {
    /// The lengths of batch, heads and queries, with 1 for each along which the offsets do not change.
    pub fn varying(&self, lengths: [usize; 3]) -> [usize; 3] {
        let varies = |Axis { len, step }: Axis| len > 1 && step != 0;
        std::array::from_fn(|axis| {
            let is_used = self.terms.iter().any(|term| varies(term.operand.geometry.axes[axis]));
            if is_used || self.causal && axis == 2 { lengths[axis] } else { 1 }
        })
    }

    /// How many keys come no later than a query.
    pub(super) fn visible(&self, query: usize, queries: usize, keys: usize) -> usize {
        if self.causal { (keys + query + 1).saturating_sub(queries) } else { keys }
    }

    /// The offsets of the first keys, for one batch, head and query.
    pub(super) fn fill(
        &self,
        inputs: &[&[u8]],
        place: [usize; 3],
        [queries, keys]: [usize; 2],
        row: &mut [f32],
    ) -> Result<()> {
        let (row, hidden) = row.split_at_mut(self.visible(place[2], queries, keys).min(row.len()));
        hidden.fill(f32::NEG_INFINITY);
        row.fill(0.0);
        for Term { input, operand: Operand { dtype, geometry } } in &self.terms {
            let own = geometry.axes[3];
            ensure!(own.len == 1 || own.len >= keys, OutOfRange: "a mask or bias has {} keys, and the cache {keys}", own.len);
            let distances =
                place.iter().zip(&geometry.axes).map(|(&index, axis)| (index % axis.len) as isize * axis.step);
            let along = Axis { len: keys, step: if own.len == 1 { 0 } else { own.step } };
            let geometry = Geometry { offset: geometry.offset.wrapping_add_signed(distances.sum()), axes: vec![along] };
            let (term, mut room) = (Operand { dtype: *dtype, geometry }, [0.0; PIECE / 4]);
            for (first, sums) in (0..).step_by(room.len()).zip(row.chunks_mut(room.len())) {
                let values = term.floats(inputs[*input], first, &mut room[..sums.len()]);
                let pairs = sums.iter_mut().zip(values);
                match *dtype {
                    DType::BOOL => {
                        pairs.for_each(|(sum, &keeps)| *sum = if keeps == 0.0 { f32::NEG_INFINITY } else { *sum })
                    }
                    _ => pairs.for_each(|(sum, bias)| *sum += bias),
                }
            }
        }
        Ok(())
    }
}

/// Writes `[batch, heads, queries, keys]` offsets, which is how a plugin takes them.
pub struct WholeOffsets {
    pub offsets: Offsets,
    pub shape: [usize; 4],
}

impl OwnKernel for WholeOffsets {
    fn name(&self) -> &'static CStr {
        c"SCORE_OFFSETS"
    }

    fn run(&self, exec: &Exec, inputs: &[&[u8]], output: &mut [u8]) -> Result<()> {
        let [_, heads, queries, keys] = self.shape;
        exec.workers.for_chunks(typed_mut(output), keys, keys, |first, output| {
            (first..).zip(output.chunks_mut(keys)).try_for_each(|(number, row)| {
                let place = [number / queries / heads, number / queries % heads, number % queries];
                self.offsets.fill(inputs, place, [queries, keys], row)
            })
        })
    }
}
