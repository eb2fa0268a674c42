//! State-space models.

use super::Placement::New;
use super::composed::{narrowed, plain};
use super::operands::{Inputs, each, expect, sources};
use super::{Backward, Node, OpDef, binary, legal, node, view};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::recurrence::{Recurrence, StateRows};
use crate::kernel::{Exec, Part, RowReader, Scratch, ViewMut};
use crate::simd::matrix::{Outer, State, update_and_project};
use crate::simd::vector::LANES;
use crate::simd::{math, prefetch};
use crate::tensor::{Context, Layout, Op, Shape, TensorRef};

pub const SSM_CONV: OpDef = OpDef::new(c"SSM_CONV", c"ssm_conv(x)").run(run_conv).grad(conv_grad);
pub const SSM_SCAN: OpDef = OpDef::new(c"SSM_SCAN", c"ssm_scan(x)").run(run_scan).constant_in(6);

/// The most tokens, and about the most elements, that the convolution transposes at a time.
const CONV_TOKENS: usize = 64;
const CONV_BLOCK: usize = 4096;

pub fn ssm_conv(ctx: &Context, input: TensorRef, filters: TensorRef) -> Result<TensorRef> {
    node(ctx, Op::SsmConv, Type::F32, conv_shape([input, filters])?, [input, filters])
}

fn conv_shape([input, filters]: [TensorRef; 2]) -> Result<Shape> {
    let ([len, channels, sequences, _], [taps, ..]) = (input.shape(), filters.shape());
    expect("the input", input, [len, channels, sequences, 1])?;
    expect("the filter bank", filters, [taps, channels, 1, 1])?;
    ensure!((1..=len + 1).contains(&taps), "the filters {filters} must have 1 to {} taps to fit {input}", len + 1);
    Ok([channels, len + 1 - taps, sequences, 1])
}

/// Transposes a block of each operand, so that vectors run along the channels however few the tokens are.
fn run_conv(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let operands = sources(node.tensor())?;
    let shape @ [_, tokens, ..] = conv_shape(operands)?;
    expect("the result", node.tensor(), shape)?;
    let inputs = Inputs::new(node, exec, operands)?;
    let [input, filters] = inputs.views().map(|view| view.reordered([1, 0, 2, 3]));
    let (taps, span) = (filters.shape()[1], tokens.min(CONV_TOKENS));
    let width = (CONV_BLOCK / (span + 2 * taps)).next_multiple_of(32).max(64);

    // Consecutive parts are the spans of one strip of channels.
    let tokens_first = [1, 0, 2, 3];
    exec.workers.for_parts(
        [dst.reordered(tokens_first)],
        [span, width, 1, 1],
        width * (span + 2 * taps) * taps,
        |parts| {
            let (serial, mut sums) = (Exec::serial(false), Scratch::<f32>::new(width)?);
            for Part { ranges: [tokens, strip, sequence, _], views: [result] } in parts {
                let mut result = result.reordered(tokens_first);
                let window = input.narrowed(1, tokens.start..tokens.end + taps - 1).narrowed(2, sequence);
                let window = serial.read::<f32>(window.narrowed(0, strip.clone()))?;
                let weights = serial.read::<f32>(filters.narrowed(0, strip.clone()))?;
                let sums = &mut sums[..strip.len()];
                for step in 0..tokens.len() {
                    let window = &window[step * sums.len()..];
                    vectorized!(sum_products(window, &weights, sums));
                    result.write([step, 0, 0], 0, sums)?;
                }
            }
            Ok(())
        },
    )
}

/// `sums[i] = Σ a[row][i] · b[row][i]` over the rows of `b`.
#[inline(always)]
fn sum_products(a: &[f32], b: &[f32], sums: &mut [f32]) {
    sums.fill(0.0);
    for (a, b) in a.chunks_exact(sums.len()).zip(b.chunks_exact(sums.len())) {
        for ((sum, a), b) in sums.iter_mut().zip(a).zip(b) {
            *sum += a * b;
        }
    }
}

fn conv_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, .. } = *step;
    let ([input, filters], tokens) = (each(ctx, sources(node)?, plain)?, node.shape()[1]);
    let term = |tap| {
        binary::mul(ctx, narrowed(ctx, input, 0, tap..tap + tokens)?, narrowed(ctx, filters, 0, tap..tap + 1)?, New)
    };
    let sum = (1..filters.shape()[0]).try_fold(term(0)?, |sum, tap| binary::add(ctx, sum, term(tap)?, New))?;
    step.through(view::transpose(ctx, sum)?)
}

/// The operands are the states, x, dt, A, B, C and the ids.
pub fn ssm_scan(ctx: &Context, operands: [TensorRef; 7], snapshots: i64) -> Result<TensorRef> {
    let len = scan_sizes(operands, snapshots)?.elements()?;
    let [states, x, dt, a, b, c, ids] = operands;
    let [states, dt, a] = each(ctx, [states, dt, a], legal::contiguous)?;
    let [x, b, c] = each(ctx, [x, b, c], |ctx, operand| legal::layout(ctx, operand, has_packed_matrices))?;
    Ok(node(ctx, Op::SsmScan, Type::F32, [len, 1, 1, 1], [states, x, dt, a, b, c, ids])?.with_params(snapshots as i32))
}

fn has_packed_matrices(layout: &Layout) -> bool {
    layout.strides[..2] == [layout.dtype.block_bytes(), layout.dtype.row_bytes(layout.shape[0])]
}

/// The heads of a group share B and C, so the recurrence takes each group as one head.
fn scan_sizes([states, x, dt, a, b, c, ids]: [TensorRef; 7], snapshots: i64) -> Result<Recurrence> {
    let ([dim, heads, tokens, sequences], [row_len, _, _, slots]) = (legal::float(x)?.shape(), states.shape());
    let (groups, rates) = (b.shape()[1], if a.shape()[0] == 1 { 1 } else { row_len });
    expect("the state", states, [row_len, dim, heads, slots])?;
    expect("dt", dt, [heads, tokens, sequences, 1])?;
    expect("A", a, [rates, heads, 1, 1])?;
    expect("B", b, [row_len, groups, tokens, sequences])?;
    expect("C", c, b.shape())?;
    ensure!(
        groups > 0 && heads.is_multiple_of(groups),
        "the {heads} heads of {x} cannot share the {groups} groups of {b}"
    );
    ensure!(legal::indices(ids)?.shape() == [sequences, 1, 1, 1], "{ids} must hold an id for each sequence of {x}");
    ensure!((1..=i32::MAX.into()).contains(&snapshots), "K must be 1 to {}, not {snapshots}", i32::MAX);
    ensure!(rates == 1 || snapshots == 1, "K must be 1, not {snapshots}, when A is {a} with more than one rate a head");
    let (rows, snapshots) = (dim * (heads / groups), snapshots as usize);
    Ok(Recurrence { row_len, rows, heads: groups, tokens, sequences, snapshots, independent_rows: true })
}

fn run_scan(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let operands @ [states, x, dt, a, b, c, ids] = sources(node.tensor())?;
    let sizes = scan_sizes(operands, node.params::<i32>().into())?;
    let ([dim, heads, tokens, sequences], rates) = (x.shape(), a.shape()[0]);
    let (origins, slots) = (exec.read::<i32>(node.source(ids)?)?, states.shape()[3]);
    if let Some(id) = origins.iter().find(|&&id| usize::try_from(id).map_or(true, |id| id >= slots)) {
        bail!(OutOfRange: "id {id} in {ids} is outside the {slots} states of {states}");
    }

    let mut steps = Scratch::<f32>::new(dt.elements())?;
    exec.map_elements(ViewMut::over(&mut steps, dt.shape()), [node.source(dt)?], 8, |[dt], steps| {
        vectorized!(steps.iter_mut().zip(dt).for_each(|(step, &dt)| *step = math::softplus(dt)))
    })?;
    let (inputs, a) = (Inputs::new(node, exec, [x, b, c])?, exec.read::<f32>(node.source(a)?)?);
    let [x, b, c] = inputs.views();
    let grouped = x.reshaped([sizes.rows, sizes.heads, tokens, sequences]);
    let x = grouped.ok_or_else(|| error!("the heads of x, {}, must follow each other without gaps", x.layout()))?;
    let (steps, a, origins, ahead) = (&steps[..], &a[..], &origins[..], 2 * x.layout().strides[2]);

    let stepper = |StateRows { sequence, head: group, rows }| {
        let [mut x, mut b, mut c] = [x, b, c].map(RowReader::new);
        let first = group * sizes.rows + rows.start;
        let own = first / dim..(first + rows.len()).div_ceil(dim);
        // Which of the tile's own heads each row belongs to.
        let mut head_of = Scratch::<u32>::new(rows.len())?;
        let (earliest, later) = head_of.split_at_mut(rows.len().min(dim - first % dim));
        std::iter::once(earliest).chain(later.chunks_mut(dim)).zip(0..).for_each(|(rows, head)| rows.fill(head));
        let (mut amounts, mut decays) = (Scratch::<f32>::new(rows.len())?, Scratch::<f32>::new(own.len() * rates)?);
        Ok(move |token, state: State, out: &mut [f32]| {
            let at = [group, token, sequence];
            let (x, b, c) = (x.part(at, rows.clone())?, b.row(at)?, c.row(at)?);
            // The tokens lie too far apart for the CPU to foresee.
            x.iter()
                .step_by(LANES)
                .for_each(|x| prefetch::to_l2(std::ptr::from_ref(x).wrapping_byte_add(ahead).cast()));
            let (steps, a) = (&steps[(sequence * tokens + token) * heads..][own.clone()], &a[own.start * rates..]);
            let (head_of, amounts, decays) = (&head_of[..], &mut amounts[..], &mut decays[..]);
            vectorized! {
                for ((amount, x), &head) in amounts.iter_mut().zip(x).zip(head_of) {
                    *amount = x * steps[head as usize];
                }
                fill_decays(steps, a, rates, decays);
                let (input, decays) = ([Outer { down: amounts, across: b }], &*decays);
                match rates {
                    1 => update_and_project(state, |row| decays[head_of[row] as usize], input, c, out),
                    _ => update_and_project(state, |row| &decays[head_of[row] as usize * rates..], input, c, out),
                }
            };
            Ok(())
        })
    };
    sizes.run(exec, node.source(states)?, |sequence| origins[sequence] as usize, dst, stepper)
}

/// `decays[head][i] = exp(steps[head] · a[head][i])`. A head has too few rates to fill a vector loop, so `exp` has its own.
#[inline(always)]
fn fill_decays(steps: &[f32], a: &[f32], rates: usize, decays: &mut [f32]) {
    for (decays, &step) in decays.chunks_exact_mut(rates.max(1)).zip(steps) {
        decays.fill(step);
    }
    for (decay, a) in decays.iter_mut().zip(a) {
        *decay = math::exp(*decay * a);
    }
}
