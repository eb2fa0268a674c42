//! The sines and cosines of a rope. Every layer of a model asks for the same ones, so a graph keeps its last few tables.

use std::rc::Rc;

use bytemuck::{bytes_of, cast_slice};

use super::params::{Pairing, Params};
use crate::error::Result;
use crate::kernel::{Exec, Path, Scratch};
use crate::simd::angle;
use crate::sys::memory::try_with_capacity;

/// Models that mix local and global attention alternate between a few settings.
const KEPT: usize = 4;
/// Floats in a table, unless one token needs more.
const LARGEST: usize = 1 << 20;

/// The most recently made first.
type Recent = Vec<Rc<Table>>;

pub(super) struct Table {
    /// All that the values depend on.
    key: [Vec<u8>; 4],
    /// For each token, `width` cosines and then `width` sines.
    values: Scratch<f32>,
    width: usize,
}

impl Table {
    #[inline]
    pub fn token(&self, token: usize) -> (&[f32], &[f32]) {
        self.values[2 * self.width * token..][..2 * self.width].split_at(self.width)
    }
}

fn width(params: Params) -> usize {
    params.pairs() * if params.pairing() == Pairing::Neighbours { 2 } else { 1 }
}

/// The most tokens that one table should serve. There is at least one pair.
pub(super) fn most_tokens(params: Params) -> usize {
    (LARGEST / (2 * width(params))).max(1)
}

/// There is at least one pair and one token. `factors` may be empty.
pub(super) fn find(
    exec: &Exec,
    params: Params,
    inverse: bool,
    positions: &[i32],
    factors: &[f32],
) -> Result<Rc<Table>> {
    let flags = [inverse, exec.is_reference()].map(u8::from);
    let key = [bytes_of(&params), &flags, cast_slice(positions), cast_slice(factors)];
    if let Some(table) = exec.caches.remembered::<Recent>().iter().find(|table| table.key == key) {
        Path::RememberedRope.note();
        return Ok(table.clone());
    }
    let width = width(params);
    let mut table =
        Table { key: Default::default(), values: Scratch::new(positions.len() / params.axes() * 2 * width)?, width };
    fill(exec, params, inverse, positions, factors, &mut table)?;
    for (kept, part) in table.key.iter_mut().zip(key) {
        *kept = try_with_capacity(part.len())?;
        kept.extend_from_slice(part);
    }
    let (table, mut recent) = (Rc::new(table), exec.caches.remembered::<Recent>());
    recent.truncate(KEPT - 1);
    recent.insert(0, table.clone());
    Ok(table)
}

/// Angles are `f64`: in `f32`, those of position 100,000 would be off by a hundredth of a radian.
fn fill(
    exec: &Exec,
    params: Params,
    inverse: bool,
    positions: &[i32],
    factors: &[f32],
    table: &mut Table,
) -> Result<()> {
    let (pairs, tokens, width) = (params.pairs(), positions.len() / params.axes(), table.width);
    let (mut axes, mut frequencies) = (Scratch::new(pairs)?, Scratch::new(pairs)?);
    params.frequencies(factors, &mut axes, &mut frequencies);
    let (axes, frequencies, magnitude) = (&*axes, &*frequencies, params.magnitude());
    let (reference, signed) = (exec.is_reference(), if inverse { -magnitude } else { magnitude });
    exec.workers.for_chunks(&mut table.values, 2 * width, 12 * pairs, |first, values| {
        let mut angles = Scratch::<f64>::new(pairs)?;
        for (token, values) in (first..).zip(values.chunks_exact_mut(2 * width)) {
            for ((angle, &axis), frequency) in angles.iter_mut().zip(axes).zip(frequencies) {
                *angle = f64::from(positions[usize::from(axis) * tokens + token]) * frequency;
            }
            let (cos, sin) = values.split_at_mut(width);
            angle::sines_and_cosines(&angles, reference, &mut sin[..pairs], &mut cos[..pairs]);
            // Backwards, since neighbours spread each entry over two.
            for pair in (0..pairs).rev() {
                let (c, s) = (cos[pair] * magnitude, sin[pair] * signed);
                if width == pairs {
                    (cos[pair], sin[pair]) = (c, s);
                } else {
                    (cos[2 * pair], cos[2 * pair + 1], sin[2 * pair], sin[2 * pair + 1]) = (c, c, -s, s);
                }
            }
        }
        Ok(())
    })
}
