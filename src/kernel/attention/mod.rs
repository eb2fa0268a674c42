//! Attention that never stores its scores.

mod reference;

use super::{Exec, Row, View};
use crate::error::Result;

/// The operands, with consistent shapes. The output overlaps none of them.
pub struct Attention<'a> {
    /// [width, queries, heads, batches]
    pub queries: View,
    /// [width, rows, heads or a divisor, batches or 1]
    pub keys: View,
    /// Like the keys, with a width of their own.
    pub values: View,
    /// [keys, queries], repeated over heads and batches.
    pub mask: Option<View>,
    /// One for each head.
    pub sinks: Option<&'a [f32]>,
    /// For each batch, the row of each key; negative for none.
    pub kv_rows: Option<&'a [i32]>,
    /// [width of the values, heads, queries, batches]
    pub output: View,
    pub scale: f32,
    pub max_bias: f32,
    pub softcap: f32,
}

pub fn attend(exec: &Exec, problem: &Attention) -> Result<()> {
    reference::attend(exec, problem)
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

    /// The first row of `cache`, the keys or the values, that a head of a batch attends to.
    fn first_row(&self, cache: View, head: usize, batch: usize) -> Row {
        [0, head / (self.heads() / cache.shape()[2]), batch % cache.shape()[3]]
    }
}
