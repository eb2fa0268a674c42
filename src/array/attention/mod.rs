//! Attention whose masks are never written out in full, with or without a cache, and its gradient.
//!
//! Queries, keys and values are `[batch, heads, tokens, width]`, of a float type, with adjacent elements along the width and
//! no reversed axis. They are a kernel's first three inputs.

mod cache;
mod gradient;
mod offsets;

use std::ffi::CStr;

pub use self::cache::{Cache, CachedAttention};
pub use self::gradient::AttentionGradient;
pub use self::offsets::{Offsets, Term, WholeOffsets};
use super::Operand;
use super::operand::typed_mut;
use crate::error::Result;
use crate::kernel::attention::{self as engine};
use crate::kernel::{Exec, OwnKernel, Scratch, View, ViewMut};
use crate::tensor::Layout;

/// About as many offsets of scores exist at a time.
const HELD_OFFSETS: usize = 1 << 19;
/// Fewer queries at a time would not pay for packing the keys.
const FEWEST_QUERIES: usize = 128;
/// The engine keeps a little for each query and run of keys.
const MOST_QUERIES: usize = 2048;

/// It gives `[batch, tokens, heads, width]`.
pub struct Attention {
    pub operands: [Operand; 3],
    pub offsets: Offsets,
    pub scale: f32,
}

fn view<'a>(operand: &Operand, bytes: &'a [u8]) -> View<'a> {
    let (axes, size) = (&operand.geometry.axes, operand.dtype.size());
    let shape = std::array::from_fn(|dim| axes[3 - dim].len);
    let strides = std::array::from_fn(|dim| if dim == 0 { size } else { axes[3 - dim].step.max(0) as usize * size });
    View::over_bytes(&bytes[operand.geometry.offset * size..], Layout { dtype: operand.dtype.stored(), shape, strides })
}

impl Attention {
    fn views<'a>(&self, inputs: &[&'a [u8]]) -> [View<'a>; 3] {
        [0, 1, 2].map(|index| view(&self.operands[index], inputs[index]))
    }

    fn result<'a>(&self, output: &'a mut [u8]) -> ViewMut<'a> {
        let [queries, _, values] = self.operands.each_ref().map(|operand| &operand.geometry.axes);
        ViewMut::over(typed_mut::<f32>(output), [values[3].len, queries[1].len, queries[2].len, queries[0].len])
    }

    /// For the sequences from `first` on, as many as the views have.
    fn attend(
        &self,
        exec: &Exec,
        inputs: &[&[u8]],
        first: usize,
        [q, k, v]: [View; 3],
        mut output: ViewMut,
    ) -> Result<()> {
        let ([_, queries, heads, batch], keys) = (q.shape(), k.shape()[1]);
        let problem = |queries, keys, values, mask| engine::Attention {
            queries,
            keys,
            values,
            mask,
            sinks: None,
            kv_rows: None,
            scale: self.scale,
            max_bias: 0.0,
            softcap: 0.0,
        };
        if self.offsets.terms.is_empty() && (!self.offsets.causal || queries == 1) {
            return engine::attend(exec, &problem(q, k, v, None), output);
        }
        let [batch, heads, rows] = self.offsets.varying([batch, heads, queries]);
        let block = if rows == 1 { MOST_QUERIES } else { HELD_OFFSETS / (batch * heads * keys).max(1) };
        let block = queries.div_ceil(queries.div_ceil(block.clamp(FEWEST_QUERIES, MOST_QUERIES)));
        let mut room = Scratch::<f32>::new(batch * heads * rows.min(block) * keys)?;
        for start in (0..queries).step_by(block) {
            let some = start..queries.min(start + block);
            let (seen, rows) = (self.offsets.visible(some.end - 1, queries, keys), rows.min(some.len()));
            let offsets = &mut room[..batch * heads * rows * seen];
            exec.workers.for_chunks(offsets, seen, seen, |number, offsets| {
                (number..).zip(offsets.chunks_mut(seen)).try_for_each(|(number, row)| {
                    let place = [first + number / rows / heads, number / rows % heads, start + number % rows];
                    self.offsets.fill(inputs, place, [queries, keys], row)
                })
            })?;
            let mask = View::over(offsets, [seen, rows, heads, batch]).repeated_to([seen, some.len(), heads, batch]);
            let [k, v] = [k, v].map(|each| each.narrowed(1, 0..seen));
            let part = engine::Attention {
                queries: q.narrowed(1, some.clone()),
                keys: k,
                values: v,
                mask,
                ..problem(q, k, v, None)
            };
            engine::attend(exec, &part, output.by_ref().narrowed(2, some))?;
        }
        Ok(())
    }
}

impl OwnKernel for Attention {
    fn name(&self) -> &'static CStr {
        c"ATTENTION"
    }

    fn run(&self, exec: &Exec, inputs: &[&[u8]], output: &mut [u8]) -> Result<()> {
        self.attend(exec, inputs, 0, self.views(inputs), self.result(output))
    }
}
