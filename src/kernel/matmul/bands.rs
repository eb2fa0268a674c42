//! Cuts a product into parts whose packed inputs have a bounded size, however large the operands are.
//!
//! A *band* is as many columns as are packed at once. Where bands end changes no bit of the result. Very long rows are
//! also cut, at places that their length alone fixes.

use super::bf16::Bf16Engine;
use super::engine::Engine;
use super::float::{DOT_COLUMNS, FloatEngine};
use super::{Column, IntegerEngine, Operands, Options, Product, Run, SLICE, across, driver, reference};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::cut::share;
use crate::kernel::{Epilogue, Exec, Path, ViewMut};
use crate::sys::memory::try_with_capacity;

/// The most packed inputs in a band. A batch of 512 tokens fits, except in the widest layers of large models.
const BAND_BYTES: usize = 16 << 20;
/// A large team needs a wider band to share out.
const BAND_BYTES_PER_THREAD: usize = 2 << 20;
/// Bounds the list of a band's columns.
const MOST_COLUMNS: usize = 16 * 1024;
/// Half of this is still too many for a direct product, which sums in another order.
const FEWEST_COLUMNS: usize = 64;
/// The longest rows that are summed in one go: the fewest columns of this many floats fill a band.
pub const MAX_DEPTH: usize = BAND_BYTES / FEWEST_COLUMNS / size_of::<f32>();

/// Which columns meet which matrix of the weights.
pub(super) struct Pairing<'a> {
    pub columns: usize,
    pub runs: usize,
    /// Calls [`Bands::add_run`] for each run.
    pub list: &'a dyn Fn(&mut Bands) -> Result<()>,
}

impl Operands<'_> {
    pub(super) fn compute(self, exec: &Exec, output: ViewMut, pairing: &Pairing) -> Result<()> {
        if pairing.columns == 0 {
            return Ok(());
        }
        if self.weights.shape()[0] > MAX_DEPTH && self.can_add_up_in(&output) && !exec.is_reference() {
            return self.in_parts_of_the_depth(exec, output, pairing);
        }
        self.in_bands(exec, output, pairing)
    }

    fn can_add_up_in(&self, output: &ViewMut) -> bool {
        let is_exact = output.dtype() == Type::F32 && !output.layout.may_overlap_itself();
        is_exact && !self.weights.interleaved && self.gate.is_none() && self.epilogue.is_empty()
    }

    fn in_parts_of_the_depth(self, exec: &Exec, mut output: ViewMut, pairing: &Pairing) -> Result<()> {
        Path::PartsOfTheDepth.note();
        let depth = self.weights.shape()[0];
        let step = depth.div_ceil(depth.div_ceil(MAX_DEPTH)).next_multiple_of(SLICE);
        (0..depth).step_by(step).try_for_each(|start| {
            let part = start..depth.min(start + step);
            Operands {
                weights: self.weights.stored_in(self.weights.stored.narrowed(0, part.clone())),
                inputs: self.inputs.narrowed(0, part),
                gate: None,
                epilogue: if start == 0 { Epilogue::default() } else { Epilogue::ACCUMULATE },
                options: Options { share_inputs: false, ..self.options },
            }
            .in_bands(exec, output.by_ref(), pairing)
        })
    }

    fn in_bands(self, exec: &Exec, output: ViewMut, pairing: &Pairing) -> Result<()> {
        let (stored, level) = (self.weights.stored, exec.level());
        if exec.is_reference() || stored.shape()[0] == 0 {
            return self.in_bands_with(exec, output, pairing, None);
        }
        // With few columns the memory is the limit, and rounding would gain nothing.
        let rounds = self.options.bf16_inputs && pairing.columns > DOT_COLUMNS * pairing.runs;
        if let Some(engine) = Bf16Engine::new(stored, level).filter(|_| rounds) {
            return self.in_bands_with(exec, output, pairing, Some(&engine));
        }
        match IntegerEngine::new(stored.dtype(), level).filter(|_| !self.options.exact_inputs) {
            Some(engine) => self.in_bands_with(exec, output, pairing, Some(&engine)),
            None => self.in_bands_with(exec, output, pairing, Some(&FloatEngine::new(stored, level))),
        }
    }

    /// Without an engine, the reference code computes.
    fn in_bands_with(self, exec: &Exec, output: ViewMut, pairing: &Pairing, engine: Option<&dyn Engine>) -> Result<()> {
        let depth = self.weights.shape()[0];
        let column_bytes = engine.map_or(4 * depth, |engine| depth.div_ceil(SLICE) * engine.packing().record_bytes);
        let fits = pairing.columns <= MOST_COLUMNS && pairing.columns.saturating_mul(column_bytes) <= BAND_BYTES;
        let width = if fits { MOST_COLUMNS } else { band_width(column_bytes, exec.workers.threads_for(usize::MAX)?) };
        let columns = try_with_capacity(pairing.columns.min(width))?;
        let runs = try_with_capacity(pairing.runs.min(width))?;
        let compute = |band: &Product| match engine {
            Some(_) if across::takes(band) => across::compute(exec, band),
            Some(engine) => driver::compute(exec, band, engine),
            None => reference::compute(exec, band),
        };
        let band = Product { operands: self, output: output.raw(), columns, runs };
        let mut bands = Bands { band, width, compute: &compute };
        (pairing.list)(&mut bands)?;
        compute(&bands.band)
    }
}

/// The columns in a band: a multiple of eight, which keeps the kernels' tiles whole.
fn band_width(column_bytes: usize, threads: usize) -> usize {
    let bytes = BAND_BYTES.max(threads * BAND_BYTES_PER_THREAD);
    (bytes / column_bytes.max(1) / 8 * 8).clamp(FEWEST_COLUMNS, MOST_COLUMNS)
}

/// Collects columns, and computes a band whenever it is full.
pub(super) struct Bands<'a> {
    band: Product<'a>,
    width: usize,
    compute: &'a dyn Fn(&Product) -> Result<()>,
}

impl Bands<'_> {
    /// Adds the `count` columns that meet one matrix. More than a band holds are cut into even parts.
    pub fn add_run(
        &mut self,
        matrix: [usize; 2],
        count: usize,
        mut columns: impl Iterator<Item = Column>,
    ) -> Result<()> {
        let (band, parts) = (&mut self.band, count.div_ceil(self.width));
        for eights in (0..parts).map(|part| share(count.div_ceil(8), parts, part)) {
            let len = count.min(8 * eights.end) - 8 * eights.start;
            if band.columns.len() + len > self.width {
                Path::SeveralBands.note();
                (self.compute)(band)?;
                band.columns.clear();
                band.runs.clear();
            }
            band.runs.push(Run { matrix, columns: band.columns.len()..band.columns.len() + len });
            band.columns.extend((0..len).map(|_| columns.next().unwrap_or_default()));
        }
        Ok(())
    }
}
