//! A node as its kernel sees it. This is the only way in which a kernel gets at the memory of tensors, so every write
//! is known here: to the caches, and to the sources that it may overlap.

use std::cell::Cell;
use std::ops::Range;

use bytemuck::Pod;

use super::matmul::Weights;
use super::{Exec, RawView, Source, ViewMut};
use crate::error::Result;
use crate::tensor::{MAX_SRC, TensorRef};

pub struct Node<'a> {
    tensor: TensorRef,
    result: RawView,
    /// The addresses of the result.
    written: Range<usize>,
    /// Bit `i` is set if source `i` is *state*, which the kernel updates.
    state: u16,
    /// The state that has been handed out.
    taken: Cell<u16>,
    /// Stand-ins for the first sources.
    parts: &'a [RawView],
}

impl<'a> Node<'a> {
    /// The node, and the right to write `result`, which is usually its own memory.
    ///
    /// # Safety
    /// For `'a`, `result` and the sources of `tensor` exist in host memory, no other thread writes any of them or reads
    /// `result` or the state, and no other node is in use on this thread.
    #[inline]
    pub unsafe fn new(exec: &Exec, tensor: TensorRef, result: RawView, state: u16) -> (Self, ViewMut<'a>) {
        let written = result.addresses();
        exec.caches.forget(written.clone());
        if state != 0 {
            exec.caches.forget_all();
        }
        // SAFETY: the caller's promise, and every source knows of `written`.
        (Self { tensor, result, written, state, taken: Cell::new(0), parts: &[] }, unsafe { result.writable() })
    }

    /// Cuts a row-local node down to some rows of its sources.
    ///
    /// # Safety
    /// The promise to [`Self::new`] holds for `parts`, in the place of the sources.
    #[inline]
    pub unsafe fn over(self, parts: &'a [RawView]) -> Self {
        Self { parts, ..self }
    }

    /// For the shapes of sources that have no data, and for messages.
    #[inline]
    pub fn tensor(&self) -> TensorRef {
        self.tensor
    }

    #[inline]
    pub fn params<P: Pod>(&self) -> P {
        self.tensor.params()
    }

    pub fn src(&self, index: usize) -> Result<Source<'a>> {
        // Written so that the view is built in place: copying it costs a small node a tenth of its time.
        match self.parts.get(index) {
            Some(&part) => Ok(self.as_source(part)),
            None => Ok(self.as_source(RawView::of(self.operand(index)?)?)),
        }
    }

    /// [`Self::src`] for a kernel that has named its operands. `tensor` is one of them.
    pub fn source(&self, tensor: TensorRef) -> Result<Source<'a>> {
        self.src((0..MAX_SRC).find(|&index| self.tensor.src(index) == Some(tensor)).expect("it is a source"))
    }

    /// A source that must have the shape of the result.
    #[inline]
    pub fn matching_src(&self, index: usize) -> Result<Source<'a>> {
        let source = self.src(index)?;
        ensure!(
            source.shape() == self.result.shape(),
            "source {index}, {}, must have the result's shape",
            source.layout()
        );
        Ok(source)
    }

    pub fn optional_src(&self, index: usize) -> Result<Option<Source<'a>>> {
        self.tensor.src(index).map(|_| self.src(index)).transpose()
    }

    /// Source 0, which may be a repacked weight.
    #[inline]
    pub fn weights(&self) -> Result<Weights<Source<'a>>> {
        let weights = Weights::of(self.operand(0)?)?;
        Ok(weights.stored_in(self.as_source(weights.stored)))
    }

    /// An operand of a node that is fused with this one.
    ///
    /// # Safety
    /// The promise to [`Self::new`] holds for `view` as for a source.
    #[inline]
    pub unsafe fn source_at(&self, view: RawView) -> Source<'a> {
        self.as_source(view)
    }

    /// A source that the op declares as state, once. Its rows may lie between those of the other outputs.
    pub fn take_state(&self, index: usize) -> Result<ViewMut<'a>> {
        assert!(self.state & !self.taken.get() & 1 << index != 0);
        self.taken.update(|taken| taken | 1 << index);
        let own = RawView::of(self.operand(index)?)?;
        let others = self.state_views().filter(|&(other, _)| other != index).map(|(_, view)| view);
        for other in others.chain([self.result]) {
            let is_solid = own.layout.is_contiguous() || other.layout.is_contiguous();
            ensure!(
                !(own.is_same_memory(&other) || is_solid && own.overlaps(&other)),
                "source {index} is updated, so it must be a separate tensor"
            );
        }
        // SAFETY: the promise to `new`. Only contiguous views are lent whole, and those lie apart.
        Ok(unsafe { own.writable() })
    }

    #[inline(always)]
    fn operand(&self, index: usize) -> Result<TensorRef> {
        self.tensor.operand(index)?.checked()
    }

    fn state_views(&self) -> impl Iterator<Item = (usize, RawView)> {
        let places = (0..MAX_SRC).filter(|index| self.state & 1 << index != 0);
        places.filter_map(|index| Some((index, RawView::of(self.operand(index).ok()?).ok()?)))
    }

    #[inline(always)]
    fn as_source(&self, view: RawView) -> Source<'a> {
        let written = if self.state == 0 { self.written.clone() } else { self.written_with_state(view) };
        // SAFETY: the promise to `new`.
        unsafe { view.source(written) }
    }

    /// All of a source that lies on the state may change.
    #[cold]
    fn written_with_state(&self, view: RawView) -> Range<usize> {
        if self.state_views().any(|(_, state)| state.overlaps(&view)) { view.addresses() } else { self.written.clone() }
    }
}
