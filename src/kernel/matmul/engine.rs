//! What the driver needs from the kernels of one kind of weights.

use std::ops::Range;

use super::ending::Addends;
use super::outer::RunOuter;
use super::weights::STRIP;
use crate::error::Result;
use crate::kernel::{Path, View};
use crate::simd::prefetch;
use crate::simd::vector::BYTES;

/// The form of packed inputs. Products whose packings are equal can share them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Packing {
    /// Bytes for one slice of one column.
    pub record_bytes: usize,
    /// `None` for plain floats.
    pub kind: Option<[u8; 4]>,
}

/// Places in the weights that a direct product reads in turn. Most cores fetch several streams faster than one.
pub const STREAMS: usize = 4;
/// The strips that an engine gets at once if it [reads long streams](Engine::reads_long_streams). More gain nothing.
pub const LONG_STREAM_STRIPS: usize = 32;
pub const LONG_STREAM_COLUMNS: usize = 2;

/// [`STREAMS`], or one where this CPU prefers that.
pub fn fastest_streams() -> usize {
    if prefetch::prefers_one_stream() { 1 } else { STREAMS }
}

/// How far ahead each of this many streams is requested, at least.
pub const fn least_lead(streams: usize) -> usize {
    if streams == 1 { 8192 } else { 1024 }
}

/// The bytes from `position` in one of `streams` adjacent streams of `len` to what comes `lead` later. Past its end, a
/// stream goes on in the next as many.
#[inline(always)]
pub fn stream_lead(position: usize, lead: usize, len: usize, streams: usize) -> usize {
    lead + if position + lead < len { 0 } else { (streams - 1) * len }
}

/// Up to 16 rows of the weights, or for a direct product several times as many.
pub struct Strip<'a> {
    pub rows: View<'a>,
    pub interleaved: bool,
}

impl Strip<'_> {
    /// The strips of up to 16 rows that this consists of.
    pub fn each(&self) -> impl Iterator<Item = Self> {
        let count = self.rows.shape()[1];
        (0..count)
            .step_by(STRIP)
            .map(move |first| Self { rows: self.rows.narrowed(1, first..count.min(first + STRIP)), ..*self })
    }
}

/// Requests weights from memory at the pace of the arithmetic, so that the two overlap.
pub trait Pace {
    fn advance(&mut self);
}

impl<A: Pace, B: Pace> Pace for (A, B) {
    #[inline(always)]
    fn advance(&mut self) {
        self.0.advance();
        self.1.advance();
    }
}

/// One stream.
#[derive(Clone, Copy)]
pub struct Prefetch {
    pub next: *const u8,
    step: usize,
}

impl Prefetch {
    /// Each advance asks for `step` bytes.
    #[inline(always)]
    pub fn new(next: *const u8, step: usize) -> Self {
        Self { next, step }
    }
}

impl Pace for Prefetch {
    #[inline(always)]
    fn advance(&mut self) {
        let mut offset = 0;
        loop {
            prefetch::to_l2(self.next.wrapping_add(offset));
            offset += BYTES;
            if offset >= self.step {
                break;
            }
        }
        self.next = self.next.wrapping_add(self.step);
    }
}

/// Adjacent streams, which take turns.
#[derive(Clone, Copy)]
pub struct Streams {
    first: Prefetch,
    len: usize,
    end: usize,
    offset: usize,
}

impl Streams {
    #[inline(always)]
    pub fn new(first: Prefetch, len: usize, streams: usize) -> Self {
        Self { first, len, end: streams * len, offset: 0 }
    }
}

impl Pace for Streams {
    #[inline(always)]
    fn advance(&mut self) {
        Prefetch { next: self.first.next.wrapping_add(self.offset), ..self.first }.advance();
        self.offset += self.len;
        if self.offset == self.end {
            (self.offset, self.first.next) = (0, self.first.next.wrapping_add(self.first.step));
        }
    }
}

/// A second strip that meets the same columns, by how far it lies after the first.
#[derive(Clone, Copy)]
pub struct Twin {
    /// In bytes.
    pub panel: usize,
    /// In floats.
    pub sums: usize,
    /// Bytes from one vector of either strip to the next. The integer kernels ignore it, and expect adjacent ones.
    pub pitch: usize,
}

impl Twin {
    /// The first strip itself.
    pub const NONE: Self = Self::in_panel(0, 0);

    pub const fn in_panel(panel: usize, sums: usize) -> Self {
        Self { panel, sums, pitch: BYTES }
    }
}

/// Part of the depth of one strip, against some columns.
#[derive(Clone, Copy)]
pub struct Tile {
    pub weights: *const u8,
    pub depth: usize,
    /// The first column's record for the first slice.
    pub inputs: *const u8,
    /// The length of a record, unless the engine [reads floats in place](Engine::reads_floats_in_place).
    pub column_stride: usize,
    pub slice_stride: usize,
    pub columns: usize,
    /// An aligned vector for each column.
    pub sums: *mut f32,
    /// Whether to add to the sums or replace them.
    pub accumulate: bool,
    pub prefetch: Prefetch,
    pub twin: Option<Twin>,
}

/// A direct product of the tile's weights. It takes the bytes from one row to the next, and the number of strips.
pub type WholeStrips = unsafe fn(&Tile, usize, usize) -> Result<()>;

pub trait Engine: Sync {
    /// Which of its kernels runs, for the whole-graph test.
    fn path(&self, is_direct: bool, interleaved: bool) -> Path;

    fn packing(&self) -> Packing;

    /// Makes the record for up to a slice of one column.
    fn pack(&self, values: &[f32], record: &mut [u8]);

    /// Whether, in a product that is not direct, a slice of F32 inputs serves as its own record.
    fn reads_floats_in_place(&self) -> bool {
        false
    }

    /// The most slices that a panel should hold, and the bytes of each.
    fn panel_size(&self) -> (usize, usize);

    /// How often [`Self::multiply`] advances its prefetch for each strip.
    fn prefetches(&self, depth: usize, columns: usize, has_twin: bool) -> usize;

    /// Whether [`Self::multiply`] can serve two strips at once.
    fn takes_twins(&self) -> bool {
        false
    }

    /// A kernel that may stand in for the last [`Self::multiply`] of a tile, and applies part of the epilogue.
    fn finishing(&self) -> Option<RunOuter<Addends>> {
        None
    }

    /// Whether this few columns are better served without a panel.
    fn is_direct(&self, columns: usize) -> bool;

    /// Whether a direct product of plain rows and up to [`LONG_STREAM_COLUMNS`] wants many strips at a time.
    fn reads_long_streams(&self) -> bool {
        false
    }

    /// Multiplies the whole depth of some strips as they are stored. It does its own prefetching.
    ///
    /// # Safety
    /// The tile's inputs and sums are valid for its depth and columns, and the sums for each strip.
    unsafe fn multiply_directly(&self, strip: &Strip, tile: &mut Tile) -> Result<()>;

    /// Decodes part of a strip. `depth` starts at a slice. Lanes past the strip's rows get finite values.
    fn unpack(&self, strip: &Strip, depth: Range<usize>, panel: &mut [u8]) -> Result<()>;

    /// # Safety
    /// The tile's weights are a panel from [`Self::unpack`], and its inputs and sums are valid for its depth and columns.
    /// The same goes for its twin.
    unsafe fn multiply(&self, tile: &mut Tile);
}
