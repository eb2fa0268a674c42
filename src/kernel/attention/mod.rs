//! Attention that never stores its scores.

mod cached;
mod direct;
mod halves;
mod merge;
mod pairs;
mod reference;
mod run;
#[cfg(test)]
mod tests;
mod tiled;
mod visibility;

use std::ops::Range;

use super::{Exec, Path, RawView, Row, View, ViewMut};
use crate::dtype::Type;
use crate::error::Result;
use crate::simd::vector::{self, Selector, Vector};
use crate::simd::{Level, math};
use crate::tensor::Layout;

/// The operands, with consistent shapes.
pub struct Attention<'a> {
    /// [width, queries, heads, batches]
    pub queries: View<'a>,
    /// [width, rows, heads or a divisor, batches or 1]
    pub keys: View<'a>,
    /// Like the keys, with a width of their own.
    pub values: View<'a>,
    /// [keys, queries], repeated over heads and batches.
    pub mask: Option<View<'a>>,
    /// One for each head.
    pub sinks: Option<&'a [f32]>,
    /// For each batch, the row of each key; negative for none.
    pub kv_rows: Option<&'a [i32]>,
    pub scale: f32,
    pub max_bias: f32,
    pub softcap: f32,
}

/// `output` is [width of the values, heads, queries, batches].
pub fn attend(exec: &Exec, problem: &Attention, output: ViewMut) -> Result<()> {
    struct Tuned<'a>(&'a Groups<'a>);
    impl Selector for Tuned<'_> {
        type Output = fn(&Exec, &Groups) -> Result<()>;
        fn with<V: Vector>(self) -> Self::Output {
            let streams = self.0.rows <= direct::most_rows::<V>(self.0.problem);
            if streams { Path::StreamedAttention } else { Path::TiledAttention }.note();
            if streams { direct::attend::<V> } else { tiled::attend::<V> }
        }
    }
    let operands = [problem.queries, problem.keys, problem.values];
    if exec.is_reference() || problem.key_count() == 0 || operands.iter().any(|view| view.layout.is_empty()) {
        return reference::attend(exec, problem, output);
    }
    let groups = Groups::new(problem, output);
    vector::select_for_floats(exec.level(), Tuned(&groups))(exec, &groups)
}

/// What the tuned kernels may round besides their sums.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    /// The queries or the weights, to 16-bit integers.
    Halves,
    /// The queries.
    Bf16,
}

/// The coarsest that these queries, keys and values may meet. Only tiles round.
pub fn rounding([queries, keys, values]: [Layout; 3], level: Level) -> Option<Rounding> {
    let served = queries.shape[2] / keys.shape[2].max(values.shape[2]).max(1);
    (served * queries.shape[1] > direct::ALWAYS_STREAMED_ROWS).then_some(())?;
    if keys.dtype == Type::BF16 && queries.dtype != Type::BF16 && level.has_bf16_products() {
        return Some(Rounding::Bf16);
    }
    [keys, values].iter().any(|cache| matches!(cache.dtype, Type::Q8_0 | Type::Q4_0)).then_some(Rounding::Halves)
}

/// The heads that share their keys and values are a *group*, and each of their queries is one of its *rows*.
struct Groups<'a> {
    problem: &'a Attention<'a>,
    /// Ours to write.
    output: RawView,
    /// Groups in a batch.
    count: usize,
    heads: usize,
    rows: usize,
}

impl<'a> Groups<'a> {
    fn new(problem: &'a Attention<'a>, output: ViewMut<'a>) -> Self {
        let served = [problem.keys, problem.values].map(|cache| problem.heads() / cache.shape()[2]);
        let heads =
            (1..=served[0]).rfind(|&heads| served.iter().all(|served| served.is_multiple_of(heads))).unwrap_or(1);
        Self {
            problem,
            output: output.raw(),
            count: problem.heads() / heads,
            heads,
            rows: heads * problem.queries.shape()[1],
        }
    }

    /// Where a row lies in the output.
    #[inline]
    fn row(&self, batch: usize, group: usize, row: usize) -> Row {
        [group * self.heads + row % self.heads, row / self.heads, batch]
    }

    /// The rows of `cache`, the keys or the values, for one group.
    fn plane<'v>(&self, cache: View<'v>, batch: usize, group: usize) -> View<'v> {
        let [_, i2, i3] = self.problem.first_row(cache, group * self.heads, batch);
        cache.narrowed(2, i2..i2 + 1).narrowed(3, i3..i3 + 1)
    }
}

/// What head `head` of `heads` multiplies its mask by.
pub fn alibi_slope(max_bias: f32, head: usize, heads: usize) -> f32 {
    if max_bias <= 0.0 {
        return 1.0;
    }
    // Heads past the largest power of two take the slopes halfway between those of the others.
    let regular = 1 << heads.ilog2();
    let steps = if head < regular { (head + 1) as f32 } else { (head - regular) as f32 + 0.5 };
    (-max_bias * steps / regular as f32).exp2()
}

impl Attention<'_> {
    fn heads(&self) -> usize {
        self.queries.shape()[2]
    }

    fn key_count(&self) -> usize {
        self.kv_rows.map_or(self.keys.shape()[1], |rows| rows.len() / self.queries.shape()[3])
    }

    /// Where a key lies along dimension 1 of the keys and values, if it exists.
    #[inline]
    fn stored_at(&self, key: usize, batch: usize) -> Option<usize> {
        self.kv_rows.map_or(Some(key), |rows| rows[batch * self.key_count() + key].try_into().ok())
    }

    /// The query for a row of the output, times the scale.
    fn read_query(&self, [head, query, batch]: Row, target: &mut [f32]) -> Result<()> {
        self.queries.read([query, head, batch], 0, target)?;
        let scale = self.scale;
        vectorized!(target.iter_mut().for_each(|value| *value *= scale));
        Ok(())
    }

    /// What is added to a row's scores for `keys`: minus infinity for those that it must not see.
    fn read_biases(&self, [head, query, batch]: Row, keys: Range<usize>, target: &mut [f32]) -> Result<()> {
        let (biases, past_the_end) = target.split_at_mut(keys.len());
        past_the_end.fill(f32::NEG_INFINITY);
        match self.mask {
            Some(mask) => mask.read(mask.repeated_row([query, head, batch]), keys.start, biases)?,
            None => biases.fill(0.0),
        }
        if self.max_bias > 0.0 {
            let slope = alibi_slope(self.max_bias, head, self.heads());
            biases.iter_mut().filter(|bias| bias.is_finite()).for_each(|bias| *bias *= slope);
        }
        if self.kv_rows.is_some() {
            let absent = keys.zip(biases).filter(|(key, _)| self.stored_at(*key, batch).is_none());
            absent.for_each(|(_, bias)| *bias = f32::NEG_INFINITY);
        }
        Ok(())
    }

    /// Applies the softcap, if there is one.
    fn cap(&self, scores: &mut [f32]) {
        let (bound, inverse) = (self.softcap, self.softcap.recip());
        if bound != 0.0 {
            vectorized!(scores.iter_mut().for_each(|score| *score = bound * math::tanh(*score * inverse)));
        }
    }

    /// The first row of `cache`, the keys or the values, that a head of a batch attends to.
    fn first_row(&self, cache: View, head: usize, batch: usize) -> Row {
        [0, head / (self.heads() / cache.shape()[2]), batch % cache.shape()[3]]
    }
}
