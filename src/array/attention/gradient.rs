//! The gradient of attention. It computes the scores again, a tile of queries at a time.

use std::ffi::CStr;

use super::{Attention, view};
use crate::array::Operand;
use crate::array::operand::typed_mut;
use crate::error::Result;
use crate::kernel::matmul::TabledProduct;
use crate::kernel::{Exec, OwnKernel, Scratch, View};
use crate::ops::softmax::soft_max_row;
use crate::simd::reduce;
use crate::simd::transpose::transposed;
use crate::simd::vector::LANES;

/// The queries in a tile.
const TILE: usize = 48;

/// The last input is the gradient of the result, shaped like the queries. For each batch and head of the keys it gives
/// the sections that [`Self::sections`] lists, one after another.
pub struct AttentionGradient {
    pub attention: Attention,
    pub slopes: Operand,
    /// The rows for each head in the gradient of the scores: none, one for each query, or one with their sum.
    pub score_rows: usize,
}

impl AttentionGradient {
    /// The rows and their length in the gradients of the queries, keys, values and scores, for one head of the keys. Rows
    /// are padded to whole vectors.
    pub fn sections(queries: &[usize], values: &[usize], score_rows: usize) -> [[usize; 2]; 4] {
        let (rows, keys) = (queries[1] / values[1] * queries[2], values[2]);
        let [width, value_width, padded_keys] = [queries[3], values[3], keys].map(|len| len.next_multiple_of(LANES));
        [[rows, width], [keys, width], [keys, value_width], [queries[1] / values[1] * score_rows, padded_keys]]
    }
}

/// Reads some tokens of one head into rows of `len`, whose ends stay as they are.
fn read_rows(from: View, [first, head, batch]: [usize; 3], len: usize, rows: &mut [f32]) -> Result<()> {
    let tokens = (first..from.shape()[1]).zip(rows.chunks_mut(len));
    tokens.into_iter().try_for_each(|(token, row)| from.read([token, head, batch], 0, &mut row[..from.shape()[0]]))
}

/// Adds the product of a matrix of `[rows, depth]` with these `steps` and one of `[depth, columns]` to `sums`. The rows of
/// the last two are `stride` apart.
fn add_product(
    left: &[f32],
    [rows, depth, columns]: [usize; 3],
    steps: [usize; 2],
    right: &[f32],
    stride: usize,
    sums: &mut [f32],
) {
    let table = |len: usize, step: usize| (0..len).map(|index| index * step).collect::<Vec<_>>();
    let (rows, depths) = (table(rows, steps[0]), table(depth, steps[1]));
    TabledProduct { left, rows: &rows, depths: &depths, right, stride, columns }.add_to(sums, stride);
}

impl OwnKernel for AttentionGradient {
    fn name(&self) -> &'static CStr {
        c"ATTENTION_GRADIENT"
    }

    fn run(&self, exec: &Exec, inputs: &[&[u8]], output: &mut [u8]) -> Result<()> {
        let (Attention { operands, offsets, scale }, [q, k, v]) = (&self.attention, self.attention.views(inputs));
        let (scale, g) = (*scale, view(&self.slopes, inputs[inputs.len() - 1]));
        let sections = Self::sections(&operands[0].geometry.shape(), &operands[2].geometry.shape(), self.score_rows);
        let [[rows, width], [keys, _], [_, value_width], [_, stride]] = sections;
        let ([_, queries, heads, _], key_heads) = (q.shape(), k.shape()[2]);
        let len = sections.iter().map(|[rows, len]| rows * len).sum();
        exec.workers.for_chunks(typed_mut::<f32>(output), len, rows * keys * (width + value_width) / 4, |first, output| {
            let zeros = |len: usize| Scratch::filled(0f32, len);
            let [mut key_rows, mut key_columns] = [zeros(stride * width)?, zeros(stride * width)?];
            let [mut value_rows, mut value_columns] = [zeros(stride * value_width)?, zeros(stride * value_width)?];
            let [mut query_rows, mut slopes] = [zeros(TILE * width)?, zeros(TILE * value_width)?];
            let [mut shares, mut score_slopes] = [zeros(TILE * stride)?, zeros(TILE * stride)?];
            for (number, output) in (first..).zip(output.chunks_mut(len)) {
                let (batch, key_head) = (number / key_heads, number % key_heads);
                output.fill(0.0);
                let (for_queries, output) = output.split_at_mut(rows * width);
                let (for_keys, output) = output.split_at_mut(keys * width);
                let (for_values, for_scores) = output.split_at_mut(keys * value_width);
                read_rows(k, [0, key_head, batch], width, &mut key_rows)?;
                read_rows(v, [0, key_head, batch], value_width, &mut value_rows)?;
                key_rows.iter_mut().for_each(|value| *value *= scale);
                transposed(&key_rows, stride, width, &mut key_columns);
                transposed(&value_rows, stride, value_width, &mut value_columns);

                let tiles = (0..heads / key_heads).flat_map(|own| (0..queries).step_by(TILE).map(move |start| (own, start)));
                for (own, start) in tiles {
                    let (head, count, row) = (key_head * heads / key_heads + own, TILE.min(queries - start), own * queries + start);
                    let seen = offsets.visible(start + count - 1, queries, keys);
                    let columns = seen.next_multiple_of(LANES);
                    read_rows(q, [start, head, batch], width, &mut query_rows)?;
                    read_rows(g, [start, head, batch], value_width, &mut slopes)?;
                    for (query, shares) in (start..start + count).zip(shares.chunks_mut(stride)) {
                        offsets.fill(inputs, [batch, head, query], [queries, keys], &mut shares[..columns])?;
                    }
                    score_slopes.fill(0.0);
                    add_product(&query_rows, [count, width, columns], [width, 1], &key_columns, stride, &mut shares);
                    let sizes = [count, value_width, columns];
                    add_product(&slopes, sizes, [value_width, 1], &value_columns, stride, &mut score_slopes);
                    for (shares, slopes) in shares.chunks_mut(stride).zip(score_slopes.chunks_mut(stride)).take(count) {
                        let (shares, slopes) = (&mut shares[..columns], &mut slopes[..columns]);
                        soft_max_row(shares, f32::NEG_INFINITY);
                        vectorized! {
                            let mean = reduce::dot(shares, slopes) as f32;
                            slopes.iter_mut().zip(&*shares).for_each(|(slope, share)| *slope = share * (*slope - mean));
                        }
                    }
                    for (query, slopes) in (start..start + count).zip(score_slopes.chunks(stride)).filter(|_| self.score_rows > 0) {
                        let sums = &mut for_scores[(own * self.score_rows + query % self.score_rows) * stride..];
                        sums.iter_mut().zip(slopes).for_each(|(sum, slope)| *sum += slope);
                    }
                    query_rows.iter_mut().for_each(|value| *value *= scale);
                    add_product(&score_slopes, [count, seen, width], [stride, 1], &key_rows, width, &mut for_queries[row * width..]);
                    add_product(&score_slopes, [seen, count, width], [1, stride], &query_rows, width, for_keys);
                    add_product(&shares, [seen, count, value_width], [1, stride], &slopes, value_width, for_values);
                }
            }
            Ok(())
        })
    }
}
