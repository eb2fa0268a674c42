//! Sorting and selection. NaN ranks last in either order, and equal values keep the order of their indices.

use super::formula::Formula;
use super::view::view;
use super::{Backward, Node, OpDef, Placement, legal, node};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Exec, Path, RowReader, Scratch, Source, ViewMut};
use crate::raw::Raw;
use crate::tensor::{Context, Layout, Op, TensorRef, UnaryOp};

pub const ARGSORT: OpDef = OpDef::new(c"ARGSORT", c"argsort(x)").run(run_argsort).row_local().constant_in(0);
pub const TOP_K: OpDef = OpDef::new(c"TOP_K", c"top_k(x)").run(run_top_k).row_local().constant_in(0);
pub const TOP_K_MASK: OpDef = OpDef::new(c"TOP_K_MASK", c"top_k_mask(mask, top_k, score, blocks, extra)")
    .run(run_mask)
    .constant_in(2)
    .grad(mask_grad);

/// From this length, sorting by digits beats sorting by comparison.
const RADIX_FROM: usize = 1024;
const DIGIT_BITS: usize = 11;
/// Values that a selection tests against its threshold at once.
const GLANCE: usize = 32;
/// The largest of each of this many interleaved parts of a row give a floor, below which nothing is selected.
const PARTS: usize = 64;

/// C: enum ggml_sort_order in ggml.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SortOrder {
    Asc,
    Desc,
}
c_enum!(SortOrder, "sort order", [Asc, Desc]);

/// C: enum ggml_sort_order
pub type RawSortOrder = Raw<SortOrder>;

/// The indices that put each row in order.
pub fn argsort(ctx: &Context, a: TensorRef, order: SortOrder) -> Result<TensorRef> {
    Ok(node(ctx, Op::Argsort, Type::I32, sortable(a)?.shape(), [a])?.with_params(order as i32))
}

/// The first `k` of a descending [`argsort`].
pub fn argsort_top_k(ctx: &Context, a: TensorRef, k: i32) -> Result<TensorRef> {
    let (shape, sorted) = (top_shape(a, k)?, argsort(ctx, a, SortOrder::Desc)?);
    view(ctx, sorted, shape, &sorted.strides()[1..], 0)
}

/// The indices of the `k` largest values of each row.
pub fn top_k(ctx: &Context, a: TensorRef, k: i32) -> Result<TensorRef> {
    node(ctx, Op::TopK, Type::I32, top_shape(sortable(a)?, k)?, [a])
}

fn sortable(a: TensorRef) -> Result<TensorRef> {
    ensure!(a.shape()[0] <= i32::MAX as usize, "the rows of {a} are too long for i32 indices");
    legal::float(a)
}

fn top_shape(a: TensorRef, k: i32) -> Result<[usize; 4]> {
    let [len, n1, n2, n3] = a.shape();
    ensure!(k >= 0 && k as usize <= len, "k must be 0 to {len}, the length of a row of {a}, not {k}");
    Ok([k as usize, n1, n2, n3])
}

/// For each row of `picks`, that row of `mask` with minus infinity in all but the chosen cells.
pub fn top_k_mask(
    ctx: &Context,
    mask: TensorRef,
    picks: TensorRef,
    score: Option<TensorRef>,
    blocks: Option<TensorRef>,
    extra: Option<TensorRef>,
) -> Result<TensorRef> {
    let shape = mask_shape(legal::float(mask)?, picks, score, blocks, extra)?;
    let score = score.map(|score| legal::dtype(ctx, score, &[Type::F32])).transpose()?;
    let stand_in = legal::layout(ctx, legal::dtype(ctx, mask, &[Type::F32, Type::F16])?, Layout::has_contiguous_rows)?;
    legal::on_behalf_of(ctx, mask, stand_in, Placement::New, |mask, _| {
        node(ctx, Op::TopKMask, mask.dtype(), shape, [Some(mask), Some(picks), score, blocks, extra])
    })
}

fn mask_shape(
    mask: TensorRef,
    picks: TensorRef,
    score: Option<TensorRef>,
    blocks: Option<TensorRef>,
    extra: Option<TensorRef>,
) -> Result<[usize; 4]> {
    let [_, n1, n2, n3] = picks.shape();
    let shape = [mask.shape()[0], n1, n2, n3];
    [Some(picks), blocks, extra].into_iter().flatten().try_for_each(|indices| legal::indices(indices).map(drop))?;
    ensure!(mask.layout().repeats_to(shape), "the rows of the mask {mask} cannot be repeated to those of {picks}");
    for other in [score, extra].into_iter().flatten() {
        ensure!(other.shape()[1..] == shape[1..], "{other} must have a row for each row of {picks}");
    }
    if let Some(blocks) = blocks {
        ensure!(blocks.shape()[2..] == [1, 1], "the blocks {blocks} must be a matrix");
        if let Some(score) = score {
            ensure!(
                blocks.shape()[1] == score.shape()[0],
                "{blocks} must have a row for each score in a row of {score}"
            );
        }
    }
    Ok(shape)
}

fn run_argsort(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    rank_rows(exec, node.src(0)?, RawSortOrder::new(node.params()).get()?, dst)
}

fn run_top_k(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    rank_rows(exec, node.src(0)?, SortOrder::Desc, dst)
}

/// How the first values of a row are found.
#[derive(Clone, Copy, PartialEq)]
enum Method {
    Sort,
    /// A few of a short row, such as a router's experts.
    Insert,
    /// A small part of a long row.
    Select,
}

impl Method {
    fn choose(exec: &Exec, len: usize, k: usize, order: SortOrder) -> Self {
        match (len, k, order) {
            _ if exec.is_reference() => Self::Sort,
            (..=64, ..=8, _) => Self::Insert,
            (_, _, SortOrder::Desc) if 4 * k <= len => Self::Select,
            _ => Self::Sort,
        }
    }
}

/// Fills each row of `target` with the indices of the first values of that row of `source`.
fn rank_rows(exec: &Exec, source: Source, order: SortOrder, target: ViewMut) -> Result<()> {
    let (len, k) = (source.shape()[0], target.shape()[0]);
    ensure!(
        k <= len && len <= i32::MAX as usize && source.shape()[1..] == target.shape()[1..],
        "its source is {}",
        source.layout()
    );
    let (safe, method) = (exec.input(source)?, Method::choose(exec, len, k, order));
    Path::InsertedTopK.note_if(method == Method::Insert);
    Path::SelectedTopK.note_if(method == Method::Select);
    let (source, by_digits) = (safe.view(), len >= RADIX_FROM && !exec.is_reference());
    let (cost, room) = match method {
        Method::Sort => (32 * len, len),
        Method::Insert => (len * (8 + 4 * k), k),
        Method::Select => (len + 64 * k, 2 * k + GLANCE),
    };
    exec.write(target, |indices: &mut [i32]| {
        exec.workers.for_chunks(indices, k, cost, |first, indices| {
            let (mut reader, mut keys) = (RowReader::new(source), Scratch::new(room)?);
            for (row, indices) in source.rows(first..first + indices.len() / k).zip(indices.chunks_exact_mut(k)) {
                let values = reader.row(row)?;
                match method {
                    Method::Insert => insert_each(values, order, &mut keys),
                    Method::Select => select_largest(values, k, &mut keys),
                    Method::Sort => {
                        vectorized!(
                            keys.iter_mut().zip(values).zip(0..).for_each(|((slot, &x), i)| *slot = key(x, i, order))
                        );
                        if by_digits { sort_by_digits(&mut keys)? } else { keys.sort_unstable() }
                    }
                }
                indices.iter_mut().zip(&*keys).for_each(|(index, &key)| *index = key as i32);
            }
            Ok(())
        })
    })
}

/// An integer that sorts as the value does, with the index in its low half.
#[inline(always)]
fn key(value: f32, index: u32, order: SortOrder) -> u64 {
    // Adding zero makes the two zeros equal.
    let bits = (if order == SortOrder::Asc { value } else { -value } + 0.0).to_bits();
    let rank = if value.is_nan() { u32::MAX } else { bits ^ ((bits as i32 >> 31) as u32 | 1 << 31) };
    u64::from(rank) << 32 | u64::from(index)
}

/// Fills `keys` with those of the first values, in order. No branch depends on a value, so none is mispredicted.
fn insert_each(values: &[f32], order: SortOrder, keys: &mut [u64]) {
    keys.fill(u64::MAX);
    for (&value, index) in values.iter().zip(0..) {
        let mut passed_on = key(value, index, order);
        for kept in &mut *keys {
            (*kept, passed_on) = (passed_on.min(*kept), passed_on.max(*kept));
        }
    }
}

/// Leaves the keys of the `k` largest values first in `keys`, in order. Once `k` are known, most values fail a single
/// comparison.
fn select_largest(values: &[f32], k: usize, keys: &mut [u64]) {
    // Everything beats a threshold of NaN.
    let (mut count, mut threshold, floor) = (0, f32::NAN, floor_of_largest(values, k));
    vectorized! {
        for (glance, start) in values.chunks(GLANCE).zip((0..).step_by(GLANCE)) {
            let beats = |value: f32| ((value > threshold) | threshold.is_nan()) & ((value >= floor) | floor.is_nan());
            let mut chosen = glance.iter().zip(0..).fold(0, |bits, (&value, lane)| bits | u32::from(beats(value)) << lane);
            while chosen != 0 {
                let lane = chosen.trailing_zeros();
                keys[count] = key(glance[lane as usize], start + lane, SortOrder::Desc);
                (count, chosen) = (count + 1, chosen & (chosen - 1));
            }
            if count >= 2 * k {
                let weakest = *keys[..count].select_nth_unstable(k - 1).1;
                (count, threshold) = (k, values[weakest as u32 as usize]);
            }
        }
    }
    keys[..count].select_nth_unstable(k - 1).0.sort_unstable();
}

/// A number that at least `k` of the values reach, or NaN if none is quickly found.
fn floor_of_largest(values: &[f32], k: usize) -> f32 {
    if 2 * k > PARTS || values.len() < 4 * PARTS {
        return f32::NAN;
    }
    let mut largest = vectorized! {
        let mut largest = [f32::NEG_INFINITY; PARTS];
        for values in values.as_chunks::<PARTS>().0 {
            for part in 0..PARTS {
                largest[part] = if values[part] > largest[part] { values[part] } else { largest[part] };
            }
        }
        largest
    };
    // A part of nothing but NaN also gives minus infinity.
    Some(*largest.select_nth_unstable_by(PARTS - k, f32::total_cmp).1)
        .filter(|&x| x > f32::NEG_INFINITY)
        .unwrap_or(f32::NAN)
}

/// Sorts by the high halves, and is stable.
fn sort_by_digits(keys: &mut [u64]) -> Result<()> {
    let digit = |key: u64, pass: usize| (key >> (32 + pass * DIGIT_BITS)) as usize % (1 << DIGIT_BITS);
    let (mut spare, mut places) = (Scratch::new(keys.len())?, [[0u32; 1 << DIGIT_BITS]; 3]);
    for &key in &*keys {
        (0..3).for_each(|pass| places[pass][digit(key, pass)] += 1);
    }
    for (pass, places) in places.iter_mut().enumerate() {
        places.iter_mut().fold(0, |start, place| start + std::mem::replace(place, start));
        let (from, to): (&[u64], &mut [u64]) = if pass == 1 { (&spare, keys) } else { (keys, &mut spare) };
        for &key in from {
            let place = &mut places[digit(key, pass)];
            to[*place as usize] = key;
            *place += 1;
        }
    }
    keys.copy_from_slice(&spare);
    Ok(())
}

/// Picks and cells out of range are padding, not mistakes.
fn run_mask(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let tensor = node.tensor();
    let shape @ [cells, n1, n2, _] =
        mask_shape(tensor.operand(0)?, tensor.operand(1)?, tensor.src(2), tensor.src(3), tensor.src(4))?;
    ensure!(shape == tensor.shape(), "its sources make the shape {shape:?}");
    let lists = |index| node.optional_src(index)?.map(|view| exec.read::<i32>(view)).transpose();
    let (picks, blocks, extra) = (exec.read::<i32>(node.src(1)?)?, lists(3)?, lists(4)?);
    let safe_score = node.optional_src(2)?.map(|score| exec.input(score)).transpose()?;
    let score = safe_score.as_ref().map(|score| score.view());
    let [picks_len, block_len, extra_len] = [1, 3, 4].map(|index| tensor.src(index).map_or(0, |list| list.shape()[0]));
    let choices =
        tensor.src(3).map(|blocks| blocks.shape()[1]).or(score.map(|score| score.shape()[0])).unwrap_or(cells);
    let (picks, blocks, extra) = (&*picks, blocks.as_deref(), extra.as_deref().unwrap_or(&[]));
    exec.map_rows(dst, [node.src(0)?], 1, |row @ [i1, i2, i3], [mask], result| {
        result.fill(f32::NEG_INFINITY);
        let mut keep = |chosen: &[i32]| {
            chosen
                .iter()
                .map(|&cell| cell as usize)
                .filter(|&cell| cell < cells)
                .for_each(|cell| result[cell] = mask[cell])
        };
        let number = i1 + n1 * (i2 + n2 * i3);
        for &pick in picks[number * picks_len..][..picks_len].iter().filter(|&&pick| (pick as usize) < choices) {
            let mut value = [0.0];
            score.map_or(Ok(()), |score| score.read(row, pick as usize, &mut value))?;
            if value[0] > f32::NEG_INFINITY {
                keep(blocks.map_or(&[pick], |blocks| &blocks[pick as usize * block_len..][..block_len]));
            }
        }
        keep(&extra[number * extra_len..][..extra_len]);
        Ok(())
    })
}

fn mask_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, grad, .. } = *step;
    let f = Formula(ctx);
    step.source(0, |mask| {
        let hidden = top_k_mask(ctx, f.zeros_like(mask)?, node.operand(1)?, node.src(2), node.src(3), node.src(4))?;
        f.summed_to(f.mul(grad, f.apply(UnaryOp::Exp, hidden)?)?, mask.shape())
    })
}
