//! Products of quantized weights and 8-bit inputs. The weights stay exact.
//!
//! Each format has one decoder, which feeds the multiplier directly for a few columns, and otherwise fills a panel.

mod along;
mod blocks;
mod formats;
mod multiplier;
mod panel;
mod rows;
mod scheme;

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

use self::blocks::Interleaved;
use self::formats::{Format, FormatSelector};
use self::multiplier::Multiplier;
use self::scheme::{GROUP, InPanel, Inputs, On, Scheme, SchemeType};
use super::SLICE;
use super::engine::{
    Engine, LONG_STREAM_COLUMNS, Packing, Prefetch, STREAMS, Streams, Strip, Tile, WholeStrips, fastest_streams,
    least_lead, stream_lead,
};
use super::weights::STRIP;
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::cut::share;
use crate::kernel::{Path, Scratch};
use crate::simd::Level;
use crate::simd::vector::{self, Selector, Vector};

/// With the inputs that stream past, a panel takes about two thirds of L1.
const PANEL_BYTES: usize = 18 * 1024;
/// For each of two panels.
const TWIN_PANEL_BYTES: usize = 11 * 1024;
/// Slices of plain rows that are interleaved at a time for a direct product with several columns.
const STAGED_SLICES: usize = 3;

/// The most columns that a direct product multiplies in one pass over the weights, at any level.
const MOST_PASS_COLUMNS: usize = 8;

/// The same at one level. Eight need the registers, and gain only where one instruction multiplies and adds.
const fn pass_columns<V: Vector>() -> usize {
    if V::MANY_REGISTERS && !V::NARROW_PARTIALS { MOST_PASS_COLUMNS } else { 4 }
}

/// Up to this many columns, a direct product has been measured to outrun a panel. The portable level follows AVX2, whose
/// kernels it tests on any machine.
const fn most_direct_columns<V: Vector, F: Format>() -> usize {
    match (V::MANY_REGISTERS, V::NARROW_PARTIALS) {
        (true, false) => F::WIDE_DIRECT_COLUMNS,
        (true, true) => pass_columns::<V>(),
        (false, true) => F::DIRECT_COLUMNS,
        (false, false) => 1,
    }
}

const fn goes_along_rows<V: Vector, F: Format>() -> bool {
    V::HAS_SIDES && F::SCALE_WORDS.is_some()
}

/// The kernel for whole strips of plain rows. With more columns, it pays to interleave the rows first.
fn from_rows<V: Vector, F: Format, const COLUMNS: usize>() -> Option<WholeStrips> {
    if const { goes_along_rows::<V, F>() && COLUMNS <= LONG_STREAM_COLUMNS } {
        Some(along::multiply::<V, F, COLUMNS>)
    } else if const { COLUMNS == 1 || (V::MANY_REGISTERS && COLUMNS <= pass_columns::<V>() / 2) } {
        Some(rows::multiply::<V, F, COLUMNS>)
    } else {
        None
    }
}

type Direct = unsafe fn(&mut Tile, Option<usize>);

/// The kernels of one format at one SIMD level.
#[derive(Clone, Copy)]
pub struct IntegerEngine {
    dtype: Type,
    scheme: Scheme,
    packing: Packing,
    inputs: Inputs,
    tiles: fn(usize, bool) -> usize,
    takes_twins: bool,
    pack: fn(&[f32], Inputs, &mut [u8]),
    interleave: unsafe fn(*const u8, usize, usize, *mut u8),
    /// For one column, two, and so on.
    from_rows: [Option<WholeStrips>; 4],
    goes_along_rows: bool,
    repacked_by_one: WholeStrips,
    unpack: unsafe fn(*const u8, usize, *mut u8),
    /// For one column, two, and so on.
    direct: [Option<Direct>; MOST_PASS_COLUMNS],
    pass_columns: usize,
    most_direct_columns: usize,
    multiply: unsafe fn(&mut Tile),
}

impl IntegerEngine {
    pub fn new(dtype: Type, level: Level) -> Option<Self> {
        struct ForType(Type);
        struct ForVector<V>(PhantomData<V>);
        impl Selector for ForType {
            type Output = Option<IntegerEngine>;
            fn with<V: Vector>(self) -> Self::Output {
                formats::select(self.0, ForVector::<V>(PhantomData))
            }
        }
        impl<V: Vector> FormatSelector for ForVector<V> {
            type Output = IntegerEngine;
            fn with<F: Format>(self) -> Self::Output {
                macro_rules! for_columns {
                    ($($columns:literal),+) => {[$(
                        if const { $columns <= pass_columns::<V>() && $columns <= most_direct_columns::<V, F>() } {
                            Some(direct::<V, F, $columns> as Direct)
                        } else {
                            None
                        }
                    ),+]};
                }
                const { assert!(On::<V, F::Scheme>::SCHEME.record_bytes() <= IntegerEngine::LONGEST_RECORD) };
                let inputs = formats::inputs::<V, F>();
                IntegerEngine {
                    packing: On::<V, F::Scheme>::SCHEME.packing(inputs),
                    dtype: F::TYPE,
                    scheme: InPanel::<V, F::Scheme>::SCHEME,
                    inputs,
                    tiles: panel::tiles::<V, InPanel<V, F::Scheme>>,
                    takes_twins: panel::takes_twins::<V, InPanel<V, F::Scheme>>(),
                    pack: scheme::pack::<V, On<V, F::Scheme>>,
                    interleave: rows::interleave::<V, F>,
                    from_rows: [
                        from_rows::<V, F, 1>(),
                        from_rows::<V, F, 2>(),
                        from_rows::<V, F, 3>(),
                        from_rows::<V, F, 4>(),
                    ],
                    goes_along_rows: goes_along_rows::<V, F>(),
                    repacked_by_one: repacked_by_one::<V, F>,
                    unpack: unpack::<V, F>,
                    direct: for_columns!(1, 2, 3, 4, 5, 6, 7, 8),
                    pass_columns: pass_columns::<V>(),
                    most_direct_columns: most_direct_columns::<V, F>(),
                    multiply: panel::multiply::<V, InPanel<V, F::Scheme>>,
                }
            }
        }
        vector::select(level, ForType(dtype))
    }

    /// No format's records are longer at any level.
    pub const LONGEST_RECORD: usize = 3 * SLICE;

    pub fn for_one_column(&self, interleaved: bool) -> WholeStrips {
        self.from_rows[0].filter(|_| !interleaved).unwrap_or(self.repacked_by_one)
    }

    /// Interleaves whole strips of contiguous rows.
    pub fn interleave_rows(&self, row_bytes: usize, plain: &[u8], interleaved: &mut [u8]) {
        let strip_bytes = STRIP * row_bytes;
        for (rows, strip) in plain.chunks_exact(strip_bytes).zip(interleaved.chunks_exact_mut(strip_bytes)) {
            // SAFETY: both sides hold 16 rows of this many blocks.
            unsafe {
                (self.interleave)(rows.as_ptr(), row_bytes, row_bytes / self.dtype.block_bytes(), strip.as_mut_ptr())
            }
        }
    }

    /// Runs [`direct`] on a few columns at a time. Later passes decode the weights again, from the cache.
    ///
    /// # Safety
    /// The tile's weights are as [`direct`] says, and its inputs and sums are valid for all its columns.
    #[inline]
    unsafe fn in_passes(&self, tile: &mut Tile, stored_strips: Option<usize>) {
        let kernel = |columns: usize| self.direct[columns - 1].expect("only direct products get here");
        if tile.columns <= self.pass_columns {
            Path::WidePass.note_if(tile.columns > 4);
            // SAFETY: the caller's promise.
            return unsafe { kernel(tile.columns)(tile, stored_strips) };
        }
        Path::SeveralPasses.note();
        // The kernels want adjacent sums. Giving them a stride instead made some of them a tenth slower.
        #[repr(align(64))]
        #[expect(dead_code, reason = "it is reached through a pointer")]
        struct Sums([f32; STREAMS * MOST_PASS_COLUMNS * STRIP]);
        let mut room = MaybeUninit::<Sums>::uninit();
        let (whole, sums, strips) = (*tile, room.as_mut_ptr().cast::<f32>(), stored_strips.unwrap_or(1));
        assert!(strips <= STREAMS && self.pass_columns <= MOST_PASS_COLUMNS);
        // SAFETY: asserted above.
        unsafe { sums.write_bytes(0, strips * self.pass_columns * STRIP) };
        let passes = whole.columns.div_ceil(self.pass_columns);
        for own in (0..passes).map(|pass| share(whole.columns, passes, pass)) {
            let (inputs, len) = (whole.inputs.wrapping_add(own.start * whole.column_stride), own.len() * STRIP);
            let in_tile = |strip: usize| whole.sums.wrapping_add((strip * whole.columns + own.start) * STRIP);
            let mut pass = Tile { inputs, sums, columns: own.len(), ..whole };
            // SAFETY: the caller's promise covers these columns, and the room holds their sums for each strip.
            unsafe {
                for strip in (0..strips).filter(|_| whole.accumulate) {
                    sums.add(strip * len).copy_from_nonoverlapping(in_tile(strip), len);
                }
                kernel(own.len())(&mut pass, stored_strips);
                (0..strips).for_each(|strip| in_tile(strip).copy_from_nonoverlapping(sums.add(strip * len), len));
            }
            tile.prefetch = pass.prefetch;
        }
    }

    /// Calls `body` with the interleaved blocks of part of a strip.
    #[inline]
    fn with_blocks(&self, strip: &Strip, depth: Range<usize>, body: impl FnOnce(*const u8)) -> Result<()> {
        let (start, bytes) = (self.dtype.row_bytes(depth.start), self.dtype.row_bytes(depth.len()));
        let (rows, count) = (strip.rows.data.cast_const(), strip.rows.shape()[1]);
        if strip.interleaved {
            body(rows.wrapping_add(STRIP * start));
            return Ok(());
        }
        let mut staged = Scratch::<u8>::new(2 * STRIP * bytes)?;
        let (blocks, padded) = staged.split_at_mut(STRIP * bytes);
        let (mut from, mut stride) = (rows.wrapping_add(start), strip.rows.layout.strides[1]);
        // SAFETY: the strip has `count` rows with this part, and both halves of the scratch have room for 16.
        unsafe {
            if count < STRIP {
                padded.fill(0);
                super::super::view::move_strided(from, stride, padded.as_mut_ptr(), bytes, bytes, count);
                (from, stride) = (padded.as_ptr(), bytes);
            }
            (self.interleave)(from, stride, self.dtype.blocks(depth.len()), blocks.as_mut_ptr());
        }
        body(blocks.as_ptr());
        Ok(())
    }
}

impl Engine for IntegerEngine {
    fn path(&self, is_direct: bool, interleaved: bool) -> Path {
        match (is_direct, interleaved) {
            (true, true) => Path::RepackedDirect,
            (true, false) => Path::MappedDirect,
            (false, true) => Path::RepackedPanels,
            (false, false) => Path::MappedPanels,
        }
    }

    fn packing(&self) -> Packing {
        self.packing
    }

    fn pack(&self, values: &[f32], record: &mut [u8]) {
        (self.pack)(values, self.inputs, record);
    }

    fn panel_size(&self) -> (usize, usize) {
        let bytes = if self.takes_twins { TWIN_PANEL_BYTES } else { PANEL_BYTES };
        (bytes / self.scheme.panel_slice_bytes(), self.scheme.panel_slice_bytes())
    }

    fn takes_twins(&self) -> bool {
        self.takes_twins
    }

    fn prefetches(&self, depth: usize, columns: usize, has_twin: bool) -> usize {
        depth / GROUP * (self.tiles)(columns, has_twin)
    }

    fn is_direct(&self, columns: usize) -> bool {
        columns <= self.most_direct_columns
    }

    fn reads_long_streams(&self) -> bool {
        self.goes_along_rows
    }

    unsafe fn multiply_directly(&self, strips: &Strip, tile: &mut Tile) -> Result<()> {
        if strips.interleaved {
            let streams = fastest_streams();
            let count = strips.rows.shape()[1] / STRIP;
            for first in (0..count).step_by(streams) {
                tile.weights = strips.rows.data.wrapping_add(first * STRIP * strips.rows.layout.strides[1]);
                // SAFETY: the caller's promise.
                unsafe { self.in_passes(tile, Some(streams.min(count - first))) };
                tile.sums = tile.sums.wrapping_add(streams * STRIP * tile.columns);
            }
            return Ok(());
        }
        let (Tile { depth, inputs, .. }, piece) = (*tile, STAGED_SLICES * SLICE);
        let from_rows = self.from_rows.get(tile.columns - 1).copied().flatten();
        let done = from_rows.map_or(0, |_| strips.rows.shape()[1] / STRIP);
        if let Some(from_rows) = from_rows.filter(|_| done > 0) {
            tile.weights = strips.rows.data;
            // SAFETY: the caller's promise, and the view has this many whole strips.
            unsafe { from_rows(tile, strips.rows.layout.strides[1], done)? };
            tile.sums = tile.sums.wrapping_add(STRIP * done * tile.columns);
        }
        for strip in strips.each().skip(done) {
            tile.prefetch.next = strip.rows.data.wrapping_add(STRIP.wrapping_mul(strip.rows.layout.strides[1]));
            for start in (0..depth).step_by(piece) {
                self.with_blocks(&strip, start..depth.min(start + piece), |blocks| {
                    (tile.weights, tile.depth, tile.accumulate) = (blocks, piece.min(depth - start), start > 0);
                    tile.inputs = inputs.wrapping_add(start / SLICE * tile.slice_stride);
                    // SAFETY: the caller's promise, and these are the blocks for this depth.
                    unsafe { self.in_passes(tile, None) }
                })?;
            }
            tile.sums = tile.sums.wrapping_add(STRIP * tile.columns);
        }
        Ok(())
    }

    fn unpack(&self, strip: &Strip, depth: Range<usize>, panel: &mut [u8]) -> Result<()> {
        Path::FoldedScales.note_if(self.scheme.folded);
        assert!(panel.len() >= depth.len().div_ceil(SLICE) * self.scheme.panel_slice_bytes());
        // SAFETY: these are the blocks for this depth, and the panel has room for it.
        self.with_blocks(strip, depth.clone(), |blocks| unsafe {
            (self.unpack)(blocks, depth.len(), panel.as_mut_ptr())
        })
    }

    unsafe fn multiply(&self, tile: &mut Tile) {
        // SAFETY: the caller's promise.
        unsafe { (self.multiply)(tile) }
    }
}

unsafe fn unpack<V: Vector, F: Format>(blocks: *const u8, depth: usize, panel: *mut u8) {
    V::enter(
        #[inline(always)]
        move || {
            let (len, slice_bytes) = (F::TYPE.block_len(), InPanel::<V, F::Scheme>::SCHEME.panel_slice_bytes());
            for index in 0..depth / len {
                // SAFETY: the caller passes the blocks and the panel for this depth.
                let (block, slice) = unsafe {
                    (
                        Interleaved::<F>::new(blocks.add(index * STRIP * F::TYPE.block_bytes())),
                        panel.add(index * len / SLICE * slice_bytes),
                    )
                };
                let mut writer =
                    panel::Writer::<InPanel<V, F::Scheme>> { slice, offset: F::OFFSET, scheme: PhantomData };
                F::decode::<V>(block, index * len % SLICE / GROUP, &mut writer);
            }
        },
    )
}

/// # Safety
/// The tile's weights are this many interleaved strips, and its inputs and sums are valid for one column of each.
unsafe fn repacked_by_one<V: Vector, F: Format>(tile: &Tile, row_stride: usize, strips: usize) -> Result<()> {
    let streams = fastest_streams();
    for first in (0..strips).step_by(streams) {
        let (weights, sums) =
            (tile.weights.wrapping_add(first * STRIP * row_stride), tile.sums.wrapping_add(first * STRIP));
        // SAFETY: the caller's promise.
        unsafe { direct::<V, F, 1>(&mut Tile { weights, sums, ..*tile }, Some(streams.min(strips - first))) };
    }
    Ok(())
}

/// The tile has `COLUMNS`, and its weights are interleaved blocks: of this many stored strips, or else of one staged
/// strip, during which the tile's own prefetch goes on.
unsafe fn direct<V: Vector, F: Format, const COLUMNS: usize>(tile: &mut Tile, stored_strips: Option<usize>) {
    V::enter(
        #[inline(always)]
        move || {
            let Tile { weights, depth, inputs, slice_stride, sums, accumulate, prefetch, .. } = *tile;
            let (len, block_bytes) = (F::TYPE.block_len(), STRIP * F::TYPE.block_bytes());
            let (strips, strip_bytes) = (stored_strips.unwrap_or(1), depth / len * block_bytes);
            // SAFETY: the caller passes an aligned vector of sums for each column of each strip.
            let sums = unsafe { std::slice::from_raw_parts_mut(sums.cast::<[V; COLUMNS]>(), strips) };
            if !accumulate {
                sums.fill([V::zero(); COLUMNS]);
            }
            let least_lead = least_lead(strips).next_multiple_of(block_bytes);
            let mut exact = [V::zero(); COLUMNS];
            let exact = multiplier::placed::<V, On<V, F::Scheme>, COLUMNS>(&mut exact);
            for index in 0..depth / len {
                let (position, records) =
                    (index * block_bytes, inputs.wrapping_add(index * len / SLICE * slice_stride));
                let lead = match stored_strips {
                    Some(strips) => stream_lead(position, least_lead, strip_bytes, strips),
                    None => prefetch.next.addr().wrapping_sub(weights.addr()),
                };
                let first = Prefetch::new(weights.wrapping_add(position).wrapping_add(lead), block_bytes * GROUP / len);
                let mut prefetch = Streams::new(first, strip_bytes, strips);
                for (strip, totals) in sums.iter_mut().enumerate() {
                    let block = weights.wrapping_add(strip * strip_bytes + position);
                    let mut sink = Multiplier::<V, On<V, F::Scheme>, _, COLUMNS> {
                        records,
                        exact,
                        totals,
                        prefetch,
                        scheme: PhantomData,
                    };
                    // SAFETY: the caller passes the blocks and the records for this depth.
                    F::decode(unsafe { Interleaved::<F>::new(block) }, index * len % SLICE / GROUP, &mut sink);
                    prefetch = sink.prefetch;
                }
            }
            tile.prefetch.next = prefetch.next.wrapping_add(strip_bytes);
        },
    )
}
