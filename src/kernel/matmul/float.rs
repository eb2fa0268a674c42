//! Products in `f32`, for weights of any type.

use std::ops::Range;

use super::SLICE;
use super::ending::Addends;
use super::engine::{Engine, Pace, Packing, Prefetch, Strip, Tile, WholeStrips, least_lead, stream_lead};
use super::outer::{Outer, OuterKernel, RunOuter};
use super::weights::STRIP;
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Exec, Path, Scratch, View, ViewMut};
use crate::simd::vector::{self, BYTES, LANES, Selector, Vector};
use crate::simd::{Level, prefetch};

/// Up to this many columns are dotted with the rows as they are stored.
pub const DOT_COLUMNS: usize = 4;
/// A smaller matrix is likely to be cached, where a single stream would wait for its own sum.
const UNCACHED_BYTES: usize = 1 << 20;

/// A float type that vectors load directly.
pub trait Stored {
    const BYTES: usize;
    /// # Safety
    /// Sixteen elements are readable.
    unsafe fn load<V: Vector>(from: *const u8) -> V;
    /// Element `index` of those that each lane's word holds.
    fn element<V: Vector>(words: V, index: usize) -> V;
}

macro_rules! stored {
    ($($type:ty => $load:ident, |$words:ident, $index:pat_param| $element:expr;)+) => {$(
        impl Stored for $type {
            const BYTES: usize = size_of::<Self>();

            #[inline(always)]
            unsafe fn load<V: Vector>(from: *const u8) -> V {
                // SAFETY: the caller's promise.
                unsafe { V::$load(from) }
            }

            #[inline(always)]
            fn element<V: Vector>($words: V, $index: usize) -> V {
                $element
            }
        }
    )+};
}
stored! {
    f32 => load, |words, _| words;
    half::f16 => load_f16, |words, index| words.split_f16()[index];
    half::bf16 => load_bf16, |words, index| words.shift_left(16 - 16 * index) & V::splat(0xffff_0000);
}

/// Fills a panel from as much of a whole strip as vectors can load, and returns that depth.
fn unpack_stored<V: Vector, T: Stored>(strip: View, panel: &mut [[f32; LANES]]) -> usize {
    let ([step, stride, ..], per_word) = (strip.layout.strides, 4 / T::BYTES);
    assert!(strip.shape()[..2] == [panel.len(), STRIP] && strip.dtype().block_bytes() == T::BYTES);
    V::enter(
        #[inline(always)]
        move || {
            if stride == T::BYTES {
                for (index, vector) in panel.iter_mut().enumerate() {
                    // SAFETY: the rows' elements at this depth are adjacent.
                    *vector = unsafe { T::load::<V>(strip.data.add(index * step)) }.floats();
                }
                return panel.len();
            }
            let depth = if step == T::BYTES { panel.len() - panel.len() % (4 * per_word) } else { 0 };
            for (index, vectors) in panel[..depth].chunks_exact_mut(4 * per_word).enumerate() {
                // SAFETY: each row has these four words.
                let words = unsafe { V::load_columns(strip.data.add(16 * index), stride) };
                unroll!(word in [0, 1, 2, 3] {
                    for element in 0..per_word {
                        vectors[word * per_word + element] = T::element(words[word], element).floats();
                    }
                });
            }
            depth
        },
    )
}

type Unpack = fn(View, &mut [[f32; LANES]]) -> usize;
type Dot = unsafe fn(&Tile, usize, usize);

/// Turns up to 16 rows of one type into a panel: a vector for each place in the rows.
#[derive(Clone, Copy)]
pub struct StripReader(Option<Unpack>);

impl StripReader {
    pub fn new(dtype: Type, level: Level) -> Self {
        struct ForType(Type);
        impl Selector for ForType {
            type Output = Option<Unpack>;
            fn with<V: Vector>(self) -> Option<Unpack> {
                match self.0 {
                    Type::F32 => Some(unpack_stored::<V, f32>),
                    Type::F16 => Some(unpack_stored::<V, half::f16>),
                    Type::BF16 => Some(unpack_stored::<V, half::bf16>),
                    _ => None,
                }
            }
        }
        Self(vector::select_for_floats(level, ForType(dtype)))
    }

    /// Lanes past the rows get zeros.
    pub fn read(self, rows: View, panel: &mut [[f32; LANES]]) -> Result<()> {
        let [depth, count, ..] = rows.shape();
        let panel = &mut panel[..depth];
        let done = self.0.filter(|_| count == STRIP).map_or(0, |unpack| unpack(rows, panel));
        if done == depth {
            return Ok(());
        }
        let (rows, depth, exec) = (rows.narrowed(0, done..depth), depth - done, Exec::serial(false));
        let panel = panel[done..].as_flattened_mut();
        if count < STRIP {
            panel.fill(0.0);
        }
        let transposed = ViewMut::over(panel, [STRIP, depth, 1, 1]).narrowed(0, 0..count).reordered([1, 0, 2, 3]);
        if rows.dtype() == Type::F32 || !rows.layout.has_contiguous_rows() {
            return exec.copy(rows, transposed);
        }
        let mut floats = Scratch::<f32>::new(count * depth)?;
        floats.chunks_mut(depth).enumerate().try_for_each(|(row, floats)| rows.read([row, 0, 0], 0, floats))?;
        exec.copy(View::over(&floats, rows.shape()), transposed)
    }
}

pub struct FloatEngine {
    /// Floats in a record: a slice, or all of a shorter row, in whole vectors.
    record_len: usize,
    outer: OuterKernel,
    finishing: RunOuter<Addends>,
    /// If the weights' rows can be loaded as they are.
    dots: Option<Dots>,
    reader: StripReader,
}

#[derive(Clone, Copy)]
struct Dots {
    /// For each number of columns.
    of_strip: [Dot; DOT_COLUMNS],
    for_one_column: WholeStrips,
}

impl FloatEngine {
    pub fn new(weights: View, level: Level) -> Self {
        struct ForWeights<'a>(View<'a>, StripReader);
        impl Selector for ForWeights<'_> {
            type Output = FloatEngine;
            fn with<V: Vector>(self) -> FloatEngine {
                fn kernels<V: Vector, T: Stored>(one_stream: bool) -> Option<Dots> {
                    let (single, for_one_column): (Dot, WholeStrips) = match one_stream {
                        true => (dot::<V, T, 1, 1>, dot_strips::<V, T, 1>),
                        false => (dot::<V, T, 4, 1>, dot_strips::<V, T, 4>),
                    };
                    let of_strip: [Dot; DOT_COLUMNS] = if const { V::MANY_REGISTERS } {
                        [single, dot::<V, T, 4, 2>, dot::<V, T, 4, 3>, dot::<V, T, 4, 4>]
                    } else {
                        [single, dot::<V, T, 2, 2>, dot::<V, T, 1, 3>, dot::<V, T, 1, 4>]
                    };
                    Some(Dots { of_strip, for_one_column })
                }
                let ([depth, rows, ..], stride) = (self.0.shape(), self.0.layout.strides[1]);
                let one_stream = prefetch::prefers_one_stream()
                    && stride == self.0.dtype().row_bytes(depth)
                    && rows * stride >= UNCACHED_BYTES;
                let dots = match self.0.dtype() {
                    Type::F32 => kernels::<V, f32>(one_stream),
                    Type::F16 => kernels::<V, half::f16>(one_stream),
                    Type::BF16 => kernels::<V, half::bf16>(one_stream),
                    _ => None,
                };
                FloatEngine {
                    record_len: self.0.shape()[0].min(SLICE).next_multiple_of(LANES),
                    outer: OuterKernel::new::<V, false>(),
                    finishing: Outer::run_ending::<V, false, false, Addends>,
                    dots: dots.filter(|_| self.0.layout.has_contiguous_rows()),
                    reader: self.1,
                }
            }
        }
        vector::select_for_floats(level, ForWeights(weights, StripReader::new(weights.dtype(), level)))
    }

    pub fn for_one_column(&self) -> Option<WholeStrips> {
        self.dots.map(|dots| dots.for_one_column)
    }
}

impl Engine for FloatEngine {
    fn path(&self, is_direct: bool, _: bool) -> Path {
        if is_direct { Path::FloatDots } else { Path::FloatPanels }
    }

    fn packing(&self) -> Packing {
        Packing { record_bytes: 4 * self.record_len, kind: None }
    }

    fn pack(&self, values: &[f32], record: &mut [u8]) {
        let (filled, padding) = record[..4 * values.len().next_multiple_of(LANES)].split_at_mut(4 * values.len());
        filled.copy_from_slice(bytemuck::cast_slice(values));
        padding.fill(0);
    }

    fn reads_floats_in_place(&self) -> bool {
        true
    }

    fn panel_size(&self) -> (usize, usize) {
        (1, BYTES * self.record_len)
    }

    fn prefetches(&self, depth: usize, columns: usize, _: bool) -> usize {
        self.outer.prefetches(depth, columns)
    }

    fn takes_twins(&self) -> bool {
        self.outer.takes_twins
    }

    fn finishing(&self) -> Option<RunOuter<Addends>> {
        Some(self.finishing)
    }

    fn is_direct(&self, columns: usize) -> bool {
        self.dots.is_some() && columns <= DOT_COLUMNS
    }

    unsafe fn multiply_directly(&self, strips: &Strip, tile: &mut Tile) -> Result<()> {
        let dot = self.dots.expect("only direct products get here").of_strip[tile.columns - 1];
        for Strip { rows, .. } in strips.each() {
            tile.weights = rows.data;
            // SAFETY: the caller's promise.
            unsafe { dot(tile, rows.layout.strides[1], rows.shape()[1]) };
            tile.sums = tile.sums.wrapping_add(STRIP * tile.columns);
        }
        Ok(())
    }

    fn unpack(&self, strip: &Strip, depth: Range<usize>, panel: &mut [u8]) -> Result<()> {
        self.reader.read(strip.rows.narrowed(0, depth), bytemuck::cast_slice_mut(panel))
    }

    unsafe fn multiply(&self, tile: &mut Tile) {
        // SAFETY: the caller's promise.
        unsafe { self.outer.multiply(tile, tile.depth) }
    }
}

/// Fills `sums` with a vector for each column of each strip of `rows`, which are contiguous floats of up to a slice.
/// `columns` has up to [`DOT_COLUMNS`], each padded with zeros to whole vectors.
pub fn dot_rows(level: Level, rows: View, columns: &[f32], sums: &mut [[f32; LANES]]) -> Result<()> {
    let (engine, [depth, count, ..]) = (FloatEngine::new(rows, level), rows.shape());
    let (inputs, columns) = (columns.as_ptr().cast(), columns.len() / engine.record_len);
    assert!(depth <= SLICE && engine.is_direct(columns) && count.div_ceil(STRIP) * columns <= sums.len());
    let (weights, sums, prefetch) = (rows.data, sums.as_mut_ptr().cast(), Prefetch::new(rows.data, 0));
    let column_stride = 4 * engine.record_len;
    let mut tile = Tile {
        weights,
        depth,
        inputs,
        column_stride,
        slice_stride: 0,
        columns,
        sums,
        accumulate: false,
        prefetch,
        twin: None,
    };
    // SAFETY: asserted above.
    unsafe { engine.multiply_directly(&Strip { rows, interleaved: false }, &mut tile) }
}

/// # Safety
/// As for [`dot`] with one column, for each of the strips.
unsafe fn dot_strips<V: Vector, T: Stored, const ROWS: usize>(tile: &Tile, stride: usize, strips: usize) -> Result<()> {
    for first in (0..strips).map(|strip| strip * STRIP) {
        let (weights, sums) = (tile.weights.wrapping_add(first * stride), tile.sums.wrapping_add(first));
        // SAFETY: the caller's promise.
        unsafe { dot::<V, T, ROWS, 1>(&Tile { weights, sums, ..*tile }, stride, STRIP) };
    }
    Ok(())
}

/// Reads the `count` rows of a strip as `ROWS` streams, a row of each at a time.
///
/// # Safety
/// The tile's weights are those rows, `stride` bytes apart, and its inputs and sums are valid for its `COLUMNS`. The
/// inputs end on a whole vector: either the depth does, or they are padded with zeros.
unsafe fn dot<V: Vector, T: Stored, const ROWS: usize, const COLUMNS: usize>(tile: &Tile, stride: usize, count: usize) {
    V::enter(
        #[inline(always)]
        move || {
            let Tile { weights: strip, depth, inputs, column_stride, slice_stride, sums, .. } = *tile;
            let stream_rows = count.div_ceil(ROWS);
            for first in 0..stream_rows {
                // A stream that has run out repeats the last row.
                let rows: [usize; ROWS] = std::array::from_fn(|stream| (first + stream * stream_rows).min(count - 1));
                let mut totals = [[V::zero(); 4]; ROWS];
                // SAFETY: each row has `depth` elements, and the inputs are whole vectors, by the caller's promise.
                unsafe {
                    let mut add = inlined!(|stream: usize, weights: V, inputs: *const u8| {
                        for column in 0..COLUMNS {
                            let total = &mut totals.as_flattened_mut()[stream * COLUMNS + column];
                            *total = weights.mul_add_floats(V::load(inputs.add(column * column_stride)), *total);
                        }
                    });
                    let at =
                        inlined!(|stream: usize, index: usize| strip.add(rows[stream] * stride + index * T::BYTES));
                    let input = inlined!(|index: usize| inputs.add(index / SLICE * slice_stride + 4 * (index % SLICE)));
                    for index in (0..depth / (2 * LANES)).map(|pair| pair * 2 * LANES) {
                        let lead = stream_lead(
                            first * stride + index * T::BYTES,
                            least_lead(ROWS),
                            stream_rows * stride,
                            ROWS,
                        );
                        for stream in 0..ROWS {
                            Prefetch::new(at(stream, index).wrapping_add(lead), 2 * LANES * T::BYTES).advance();
                            add(stream, T::load(at(stream, index)), input(index));
                            add(stream, T::load(at(stream, index + LANES)), input(index).add(BYTES));
                        }
                    }
                    for index in (depth - depth % (2 * LANES)..depth).step_by(LANES) {
                        for stream in 0..ROWS {
                            let (mut tail, mut from) = ([0; BYTES], at(stream, index));
                            if depth - index < LANES {
                                tail.as_mut_ptr().copy_from_nonoverlapping(from, (depth - index) * T::BYTES);
                                from = tail.as_mut_ptr();
                            }
                            add(stream, T::load(from), input(index));
                        }
                    }
                    unroll!(four in [0, 1, 2, 3] {
                        if 4 * four < ROWS * COLUMNS {
                            for (index, total) in (4 * four..ROWS * COLUMNS).zip(V::sum_each(totals[four])) {
                                sums.add(LANES * (index % COLUMNS) + rows[index / COLUMNS]).write(total);
                            }
                        }
                    });
                }
            }
        },
    )
}
