//! Products of a single token, in which each matrix meets one column.
//!
//! Generation is hundreds of such products, of a few microseconds each. Whatever a task has to look up comes from the
//! caller's cache, one line after another, so here it finds all in one flat list. The kernels, and so the bits, are
//! those of the [driver](super::driver).

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::NonNull;

use super::blocking::{longer_direct_tasks, strip_cost};
use super::engine::{Engine, LONG_STREAM_STRIPS, Packing, Prefetch, Tile, WholeStrips};
use super::float::FloatEngine;
use super::{Combine, IntegerEngine, MAX_DEPTH, Operands, SLICE, STRIP, Weights};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::epilogue::is_constant_in_rows;
use crate::kernel::{Activation, Exec, Path, RawView, Row, Scratch, Term, View, claims};
use crate::simd::prefetch;
use crate::simd::vector::LANES;
use crate::sys::numa;

/// As many experts as a token usually meets at most.
pub const MOST_PAIRS: usize = 16;

/// One matrix and its column.
#[derive(Clone, Copy)]
struct Pair {
    kernel: WholeStrips,
    weights: *const u8,
    /// The weights that a gate is applied to, or without one the same again.
    gated: *const u8,
    row_stride: usize,
    strips: usize,
    /// A record for each slice. Floats are their own.
    records: *const u8,
    record_bytes: usize,
    output: *mut f32,
    scale: Option<f32>,
    addends: [Option<NonNull<f32>>; 2],
}

// SAFETY: tasks only read through the pointers, except that each writes its own strips of the output.
unsafe impl Sync for Pair {}

/// Says which matrix meets which row of the inputs, and which row of the output they give.
#[derive(Clone, Copy)]
pub struct Meeting<'a> {
    pub operands: &'a Operands<'a>,
    pub matrix: usize,
    pub input: Row,
    /// Ours to write.
    pub output: &'a RawView,
    pub row: Row,
}

/// Whether a product can be part of [`multiply`].
pub fn takes(exec: &Exec, operands: &Operands, output: &RawView) -> bool {
    let Operands { weights, inputs, gate, epilogue, options } = operands;
    let ([depth, rows, ..], dtype) = (weights.shape(), weights.stored.dtype());
    let is_row = |term: &Term| if let Term::View(view) = term { view.has_plain_rows() } else { true };
    let is_number = |view: &View| is_constant_in_rows(view) && view.narrowed(0, 0..1).has_plain_rows();
    let is_constant = |term: &Term| matches!(term, Term::View(view) if is_number(view));
    let storage = |weights: &Weights<View>| (weights.stored.layout, weights.interleaved);
    let has_kernel = match dtype {
        // The kernels read the inputs where they lie, in whole vectors.
        Type::F32 | Type::F16 | Type::BF16 => {
            weights.stored.layout.has_contiguous_rows() && depth.is_multiple_of(LANES)
        }
        _ => !options.exact_inputs && IntegerEngine::new(dtype, exec.level()).is_some(),
    };
    (has_kernel && !exec.is_reference())
        && ((1..=MAX_DEPTH).contains(&depth) && rows > 0 && rows.is_multiple_of(STRIP))
        && gate.as_ref().is_none_or(|gate| storage(&gate.weights) == storage(weights))
        && (inputs.has_plain_rows() && output.has_plain_rows() && !output.layout.may_overlap_itself())
        && (epilogue.scale.iter().all(is_constant) && epilogue.addends.iter().flatten().all(is_row))
        && (output.layout.rows() <= MOST_PAIRS && numa::parts() == 1)
}

/// Computes the meetings in one fork, in which the threads share them out in this order. Their products have the same
/// gate and activation, and are all quantized or none.
///
/// # Safety
/// It [`takes`] each product, all have the same inputs, and no two meetings give the same row.
pub unsafe fn multiply<'a>(exec: &Exec, meetings: impl ExactSizeIterator<Item = Meeting<'a>>) -> Result<()> {
    let (mut room, count) = ([MaybeUninit::<Pair>::uninit(); MOST_PAIRS], meetings.len());
    let mut meetings = meetings.peekable();
    let Some(&Meeting { operands: first, output: watched, .. }) = meetings.peek() else { return Ok(()) };
    let (depth, dtype, mut strips) = (first.inputs.shape()[0], first.weights.stored.dtype(), 0);
    let mut rounded = Rounded::new(depth, if dtype.is_quantized() { count } else { 0 })?;
    for (place, meeting) in room[..count].iter_mut().zip(meetings) {
        strips += place.write(Pair::of(exec, meeting, &mut rounded)).strips;
    }
    // SAFETY: the loop has written these.
    let pairs = unsafe { room[..count].assume_init_ref() };
    let work =
        Work { pairs, depth, combine: first.gate.map(|gate| gate.combine), activation: first.epilogue.activation };
    let cost = strip_cost(depth, 1) << u8::from(work.combine.is_some());
    let longer = longer_direct_tasks(dtype);
    // SAFETY: each strip goes to one task.
    let task = move |own| unsafe { work.compute(own) };
    exec.workers.for_long_ranges_writing(std::slice::from_ref(watched), strips, cost, longer, task)
}

/// The records of the columns. Neighbours that want the same ones share them.
struct Rounded {
    room: Scratch<u8>,
    last: Option<(Row, Packing, Range<usize>)>,
}

impl Rounded {
    fn new(depth: usize, columns: usize) -> Result<Self> {
        Ok(Self { room: Scratch::new(columns * depth.div_ceil(SLICE) * IntegerEngine::LONGEST_RECORD)?, last: None })
    }

    fn records(&mut self, engine: &IntegerEngine, Meeting { operands, input, .. }: Meeting) -> *const u8 {
        let (packing, depth) = (engine.packing(), operands.inputs.shape()[0]);
        let start = match &self.last {
            Some((row, packed, bytes)) if (*row, *packed) == (input, packing) => bytes.start,
            last => {
                let start = last.as_ref().map_or(0, |(.., bytes)| bytes.end);
                let bytes = start..start + depth.div_ceil(SLICE) * packing.record_bytes;
                assert!(bytes.end <= self.room.len());
                // SAFETY: the inputs have plain rows. The bytes lie inside the room, after all earlier records.
                let (values, records) = unsafe {
                    (
                        std::slice::from_raw_parts(operands.inputs.address(input, 0, depth).cast::<f32>(), depth),
                        std::slice::from_raw_parts_mut(self.room.shared_ptr().add(start), bytes.len()),
                    )
                };
                for (values, record) in values.chunks(SLICE).zip(records.chunks_mut(packing.record_bytes)) {
                    engine.pack(values, record);
                }
                self.last = Some((input, packing, bytes));
                start
            }
        };
        self.room.shared_ptr().wrapping_add(start)
    }
}

impl Pair {
    fn of(
        exec: &Exec,
        meeting @ Meeting { operands, matrix, input, output, row }: Meeting,
        rounded: &mut Rounded,
    ) -> Self {
        let (stored, rows) = (&operands.weights.stored, operands.weights.shape()[1]);
        let (interleaved, output) = (operands.weights.interleaved, output.address(row, 0, rows));
        let (kernel, records, record_bytes) = match IntegerEngine::new(stored.dtype(), exec.level()) {
            Some(engine) => {
                if interleaved { Path::RepackedToken } else { Path::MappedToken }.note();
                (engine.for_one_column(interleaved), rounded.records(&engine, meeting), engine.packing().record_bytes)
            }
            None => {
                Path::FloatToken.note();
                let kernel = FloatEngine::new(*stored, exec.level()).for_one_column().expect("the product was taken");
                (kernel, operands.inputs.address(input, 0, stored.shape()[0]).cast_const(), 4 * SLICE)
            }
        };
        let start = |term: Term, len: usize| match term {
            Term::View(view) => view.address(row, 0, len).cast::<f32>(),
            Term::Output => output.cast(),
        };
        Path::TokenTermInPlace.note_if(operands.epilogue.terms().any(|term| matches!(term, Term::Output)));
        Self {
            kernel,
            weights: stored.address([0, matrix, 0], 0, 0),
            gated: operands.gate.map_or(stored.data, |gate| gate.weights.stored.address([0, matrix, 0], 0, 0)),
            row_stride: stored.layout.strides[1],
            strips: rows / STRIP,
            records,
            record_bytes,
            output: output.cast(),
            // SAFETY: the scale is a view of aligned floats.
            scale: operands.epilogue.scale.map(|term| unsafe { start(term, 1).read() }),
            addends: operands.epilogue.addends.map(|term| NonNull::new(start(term?, rows))),
        }
    }

    /// Multiplies some strips of `weights`, which are the pair's own or its gated ones.
    #[inline]
    fn sums<'a>(
        &self,
        weights: *const u8,
        depth: usize,
        strips: &Range<usize>,
        room: &'a mut Room,
    ) -> Result<&'a mut [f32]> {
        let room = &mut room.0[..STRIP * strips.len()];
        let (weights, sums) = (weights.wrapping_add(STRIP * strips.start * self.row_stride), room.as_mut_ptr().cast());
        let (inputs, column_stride, prefetch) = (self.records, self.record_bytes, Prefetch::new(weights, 0));
        let tile = Tile {
            weights,
            depth,
            inputs,
            column_stride,
            slice_stride: column_stride,
            columns: 1,
            sums,
            accumulate: false,
            prefetch,
            twin: None,
        };
        assert!(strips.end <= self.strips);
        room.fill(MaybeUninit::new(0.0));
        // SAFETY: the matrix has these strips, and the room is aligned and initialised. The records cover the depth, which
        // for floats `takes` has found to be whole vectors.
        unsafe { (self.kernel)(&tile, self.row_stride, strips.len()).map(|()| room.assume_init_mut()) }
    }
}

#[repr(align(64))]
struct Room([MaybeUninit<f32>; STRIP * LONG_STREAM_STRIPS]);

#[derive(Clone, Copy)]
struct Work<'a> {
    pairs: &'a [Pair],
    depth: usize,
    combine: Option<Combine<'a>>,
    activation: Option<Activation<'a>>,
}

impl Work<'_> {
    /// `own` counts through the strips of all pairs.
    ///
    /// # Safety
    /// No other task has them.
    unsafe fn compute(&self, own: Range<usize>) -> Result<()> {
        let mut before = 0;
        for pair in self.pairs {
            let mut strips = own.start.saturating_sub(before)..pair.strips.min(own.end - before);
            while !strips.is_empty() {
                let together = strips.len().div_ceil(strips.len().div_ceil(LONG_STREAM_STRIPS));
                // SAFETY: the caller's promise.
                unsafe { self.block(pair, strips.start..strips.start + together)? };
                strips.start += together;
            }
            before += pair.strips;
            if before >= own.end {
                break;
            }
        }
        Ok(())
    }

    /// # Safety
    /// No other task has these strips.
    #[inline]
    unsafe fn block(&self, pair: &Pair, strips: Range<usize>) -> Result<()> {
        let [first, second, third] = &mut [const { Room([MaybeUninit::uninit(); _]) }; 3];
        strips.clone().for_each(|strip| prefetch::to_write(pair.output.wrapping_add(STRIP * strip).cast()));
        let (start, mut sums) = (STRIP * strips.start, pair.sums(pair.weights, self.depth, &strips, first)?);
        if let Some(combine) = self.combine {
            let combined = third.0[..sums.len()].write_copy_of_slice(sums);
            combine(sums, pair.sums(pair.gated, self.depth, &strips, second)?, combined);
            sums = combined;
        }
        vectorized! {
            if let Some(scale) = pair.scale {
                sums.iter_mut().for_each(|sum| *sum *= scale);
            }
            for addend in pair.addends.into_iter().flatten() {
                // SAFETY: an addend has a float for each row. If it is the output, this part is not written yet.
                let terms = unsafe { std::slice::from_raw_parts(addend.as_ptr().add(start), sums.len()) };
                sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
            }
            self.activation.inspect(|activation| activation.apply(sums));
            let output = pair.output.wrapping_add(start);
            claims::note(output.cast(), 4, 4, sums.len());
            for (strip, &values) in sums.as_chunks::<STRIP>().0.iter().enumerate() {
                // SAFETY: the output has a float for each row, and the caller's promise.
                unsafe { output.cast::<[f32; STRIP]>().add(strip).write(values) };
            }
        }
        Ok(())
    }
}
