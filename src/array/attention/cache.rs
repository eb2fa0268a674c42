//! The keys and values of earlier tokens, which attention updates in place.

use std::ffi::CStr;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::Attention;
use crate::array::{DType, Operand};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Exec, OwnKernel, View, ViewMut};
use crate::sys::memory::{ALIGNMENT, try_filled};
use crate::tensor::Layout;

const FEWEST_TOKENS: usize = 64;

/// One layer's keys and values, for `Attention::cache`. It takes its shape from its first use, and grows as it is filled.
/// A clone is the same cache.
#[derive(Clone)]
pub struct Cache {
    dtype: DType,
    held: Arc<Mutex<Held>>,
}

#[derive(Default)]
struct Held {
    /// The keys and the values.
    rows: Option<[Rows; 2]>,
    /// The tokens of each sequence.
    lens: Vec<usize>,
}

/// `[width, room for tokens, heads, batch]`, in ggml's order.
struct Rows {
    layout: Layout,
    memory: Vec<u8>,
    /// The bytes before the first cache line.
    skipped: usize,
}

impl Rows {
    fn new(dtype: Type, shape: [usize; 4]) -> Result<Self> {
        let layout = Layout::contiguous(dtype, shape)?;
        let memory = try_filled(0, layout.span() + ALIGNMENT)?;
        Ok(Self { layout, skipped: memory.as_ptr().addr().wrapping_neg() % ALIGNMENT, memory })
    }

    fn tokens(&self, tokens: Range<usize>) -> View<'_> {
        View::over_bytes(&self.memory[self.skipped..], self.layout).narrowed(1, tokens)
    }

    fn tokens_mut(&mut self, tokens: Range<usize>) -> ViewMut<'_> {
        ViewMut::over_bytes(&mut self.memory[self.skipped..], self.layout).narrowed(1, tokens)
    }

    fn make_room(&mut self, exec: &Exec, tokens: usize) -> Result<()> {
        let [width, room, heads, batch] = self.layout.shape;
        if tokens > room {
            let mut larger = Self::new(self.layout.dtype, [width, tokens.max(room + room / 2), heads, batch])?;
            exec.copy(self.tokens(0..room), larger.tokens_mut(0..room))?;
            *self = larger;
        }
        Ok(())
    }
}

impl Cache {
    /// An empty cache that stores F32, F16, BF16, or a quantized type such as Q8_0.
    pub fn new(dtype: DType) -> Result<Self> {
        let stored = dtype.stored();
        let is_usable =
            stored.is_float() || dtype.is_quantized() && stored.encoder().is_some() && !stored.needs_importance();
        ensure!(is_usable, Unsupported: "a cache cannot hold {dtype}");
        Ok(Self { dtype, held: Arc::default() })
    }

    /// The type that keys and values are rounded to.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The tokens of its longest sequence.
    pub fn tokens(&self) -> usize {
        self.held().lens.iter().copied().max().unwrap_or(0)
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a cache of {} tokens in {}", self.tokens(), self.dtype)
    }
}

/// Writes the new keys and values at their positions, and attends to all up to them. The last input has a position for each
/// sequence. Running it again changes nothing more.
pub struct CachedAttention {
    pub attention: Attention,
    pub cache: Cache,
    pub positions: Operand,
}

impl OwnKernel for CachedAttention {
    fn name(&self) -> &'static CStr {
        c"CACHED_ATTENTION"
    }

    fn run(&self, exec: &Exec, inputs: &[&[u8]], output: &mut [u8]) -> Result<()> {
        let ([queries, new @ ..], mut output) = (self.attention.views(inputs), self.attention.result(output));
        let ([_, added, _, batch], mut held) = (new[0].shape(), self.cache.held());
        let (Held { rows, lens }, mut room) = (&mut *held, try_filled(0, batch)?);
        let positions = self.positions.integers(inputs[inputs.len() - 1], 0, &mut room);
        let rows = match rows {
            Some(rows) => rows,
            None => {
                let empty = |[width, _, heads, _]: [usize; 4]| {
                    Rows::new(self.cache.dtype.stored(), [width, FEWEST_TOKENS, heads, batch])
                };
                *lens = try_filled(0, batch)?;
                rows.insert([empty(new[0].shape())?, empty(new[1].shape())?])
            }
        };
        for (rows, new) in rows.iter().zip(new) {
            let [own, given] = [rows.layout.shape, new.shape()].map(|[width, _, heads, batch]| [batch, heads, width]);
            ensure!(own == given, "the cache has a batch, heads and width of {own:?}, not of {given:?}");
        }
        for (&position, &len) in positions.iter().zip(&*lens) {
            let follows = (0..=len as i64).contains(&position);
            ensure!(follows, OutOfRange: "position {position} does not follow on the {len} tokens in the cache");
        }
        let together = if positions.iter().all(|&position| position == positions[0]) { batch } else { 1 };
        for first in (0..batch).step_by(together) {
            let (sequences, start) = (first..first + together, positions[first] as usize);
            for (rows, new) in rows.iter_mut().zip(new) {
                rows.make_room(exec, start + added)?;
                let target = rows.tokens_mut(start..start + added).narrowed(3, sequences.clone());
                exec.copy(new.narrowed(3, sequences.clone()), target)?;
            }
            lens[sequences.clone()].fill(start + added);
            let [keys, values] = rows.each_ref().map(|rows| rows.tokens(0..start + added));
            let views = [queries, keys, values].map(|view| view.narrowed(3, sequences.clone()));
            self.attention.attend(exec, inputs, first, views, output.by_ref().narrowed(3, sequences))?;
        }
        Ok(())
    }
}
