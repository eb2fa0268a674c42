//! Rotary position embeddings.

mod grad;
mod params;
mod table;

pub use params::{Rope, mode, yarn_correction_range};

use self::params::{Pairing, Params};
use self::table::Table;
use super::{Node, OpDef, Placement, legal, node_like};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Exec, Source, ViewMut};
use crate::simd::bytes;
use crate::sys::memory::try_collect;
use crate::tensor::{Context, Op, TensorRef};

const fn rotating(def: OpDef) -> OpDef {
    def.run(run).in_place().grad(grad::grad).constant_in(1)
}

pub const ROPE: OpDef = rotating(OpDef::new(c"ROPE", c"rope(x)"));
pub const ROPE_BACK: OpDef = rotating(OpDef::new(c"ROPE_BACK", c"rope_back(x)"));

/// The heads of a token are taken as one row if they have no more elements than this.
const LONGEST_MERGED: usize = 16 * 1024;

/// Rotates pairs in each row of `a`, which is `[head size, heads, tokens, batch]`, by its token's position.
pub fn rope(
    ctx: &Context,
    a: TensorRef,
    positions: TensorRef,
    factors: Option<TensorRef>,
    settings: Rope,
    placement: Placement,
) -> Result<TensorRef> {
    let params = Params::from(settings);
    params.check(legal::float(a)?, legal::indices(positions)?, factors)?;
    let factors = factors.map(|factors| legal::dtype(ctx, factors, &[Type::F32])).transpose()?;
    Ok(node_like(ctx, Op::Rope, a, placement, [Some(a), Some(positions), factors])?.with_params(params))
}

/// Rotates the other way, which turns the gradient of a result into that of its source.
pub fn rope_back(
    ctx: &Context,
    a: TensorRef,
    positions: TensorRef,
    factors: Option<TensorRef>,
    settings: Rope,
) -> Result<TensorRef> {
    let node = rope(ctx, a, positions, factors, settings, Placement::New)?;
    node.set_op(Op::RopeBack);
    Ok(node)
}

/// Moves the rotated part of each row to start at element `offset`.
pub fn set_offset(node: TensorRef, offset: i32) -> Result<()> {
    let params = Params { offset, ..params_of(node)? };
    params.check(node, node.operand(1)?, node.src(2))?;
    node.set_params(params);
    Ok(())
}

/// Chooses whether YaRN's correction range is widened to whole pairs.
pub fn set_truncate(node: TensorRef, truncate: bool) -> Result<()> {
    node.set_params(Params { exact_range: (!truncate).into(), ..params_of(node)? });
    Ok(())
}

pub fn truncates(node: TensorRef) -> Result<bool> {
    Ok(params_of(node)?.exact_range == 0)
}

fn params_of(node: TensorRef) -> Result<Params> {
    ensure!(matches!(node.op(), Op::Rope | Op::RopeBack), "{node} is computed by {:?}, not by a rope", node.op());
    Ok(node.params())
}

fn run(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let (tensor, params, source, mut target) = (node.tensor(), node.params::<Params>(), node.src(0)?, dst);
    params.check(tensor, tensor.operand(1)?, tensor.src(2))?;
    ensure!(source.shape() == target.shape(), "its source {} has another shape", source.layout());
    if params.pairs() == 0 {
        return exec.copy(source, target);
    }
    let positions = exec.read::<i32>(node.src(1)?)?;
    let factors = node.optional_src(2)?.map(|factors| exec.read::<f32>(factors)).transpose()?;
    let factors = factors.as_deref().map_or(&[][..], |factors| &factors[..params.pairs()]);
    let table_for = |positions: &[i32]| table::find(exec, params, tensor.op() == Op::RopeBack, positions, factors);
    let (tokens, step) = (target.shape()[2], table::most_tokens(params));
    if tokens <= step {
        return rotate(exec, params, &*table_for(&positions)?, source, target);
    }
    let safe = (!source.is_same_memory(&target)).then(|| exec.input(source)).transpose()?;
    let source = safe.as_ref().map_or(source, |safe| safe.view().into());
    (0..tokens).step_by(step).map(|first| first..tokens.min(first + step)).try_for_each(|some| {
        let table = table_for(&try_collect(positions.chunks(tokens).flat_map(|axis| &axis[some.clone()]).copied())?)?;
        rotate(exec, params, &table, source.narrowed(2, some.clone()), target.by_ref().narrowed(2, some))
    })
}

fn rotate(exec: &Exec, params: Params, table: &Table, source: Source, mut target: ViewMut) -> Result<()> {
    let [len, heads, tokens, batch] = target.shape();
    let merged = [len * heads, 1, tokens, batch];
    let (source, target) = match source.reshaped(merged).zip(target.by_ref().reshaped(merged)) {
        Some(pair) if len * heads <= LONGEST_MERGED => pair,
        _ => (source, target),
    };
    let (start, end, pairing) = (params.offset as usize, params.offset as usize + 2 * params.pairs(), params.pairing());
    exec.map_rows(target, [source], 1, |[_, token, _], [x], y| {
        let (cos, sin) = table.token(token);
        vectorized! {
            for (x, y) in x.chunks_exact(len).zip(y.chunks_exact_mut(len)) {
                bytes::copy(&x[..start], &mut y[..start]);
                let (from, to) = (&x[start..end], &mut y[start..end]);
                match (pairing, cos.len()) {
                    (Pairing::Neighbours, 16..) => rotate_neighbours::<16>(from, cos, sin, to),
                    (Pairing::Neighbours, _) => rotate_neighbours::<2>(from, cos, sin, to),
                    (Pairing::Halves, 16..) => rotate_halves::<16>(from, cos, sin, to),
                    (Pairing::Halves, 8..) => rotate_halves::<8>(from, cos, sin, to),
                    (Pairing::Halves, _) => rotate_halves::<1>(from, cos, sin, to),
                }
                bytes::copy(&x[end..], &mut y[end..]);
            }
        }
        Ok(())
    })
}

/// The starts of pieces of `N` that cover `len`, which is at least `N`. The last may overlap the one before it: heads are
/// too short for the compiler's own loops, which leave much of them to scalar code.
#[inline(always)]
fn piece_starts<const N: usize>(len: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(N)).map(move |piece| (piece * N).min(len - N))
}

#[inline(always)]
fn piece<const N: usize>(values: &[f32], start: usize) -> [f32; N] {
    *values[start..].first_chunk().expect("the piece lies inside")
}

/// The table has an entry for each element, with the sine negated for the first of a pair.
#[inline(always)]
fn rotate_neighbours<const N: usize>(x: &[f32], cos: &[f32], sin: &[f32], y: &mut [f32]) {
    let len = cos.len();
    let (x, sin, y) = (&x[..len], &sin[..len], &mut y[..len]);
    for at in piece_starts::<N>(len) {
        let (mut x, cos, sin) = (piece::<N>(x, at), piece::<N>(cos, at), piece::<N>(sin, at));
        let before = x;
        for i in 0..N {
            x[i] = before[i] * cos[i] + before[i ^ 1] * sin[i];
        }
        y[at..][..N].copy_from_slice(&x);
    }
}

/// The table has an entry for each pair.
#[inline(always)]
fn rotate_halves<const N: usize>(x: &[f32], cos: &[f32], sin: &[f32], y: &mut [f32]) {
    let pairs = cos.len();
    let (low, high) = y.split_at_mut(pairs);
    let (a, b, sin, high) = (&x[..pairs], &x[pairs..][..pairs], &sin[..pairs], &mut high[..pairs]);
    for at in piece_starts::<N>(pairs) {
        let (mut a, mut b) = (piece::<N>(a, at), piece::<N>(b, at));
        let (cos, sin) = (piece::<N>(cos, at), piece::<N>(sin, at));
        for i in 0..N {
            (a[i], b[i]) = (a[i] * cos[i] - b[i] * sin[i], b[i] * cos[i] + a[i] * sin[i]);
        }
        low[at..][..N].copy_from_slice(&a);
        high[at..][..N].copy_from_slice(&b);
    }
}
