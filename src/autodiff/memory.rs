//! Carries gradients from the nodes that read overwritten memory, such as a cache, back to the nodes that wrote it.
//!
//! The gradient of such a read belongs to a stretch of memory, and waits here. As the walk goes backwards, each node that
//! wrote there takes its elements and leaves zeros, since what they held before had no effect.

use std::collections::HashMap;
use std::ops::Range;

use super::overwrites::{bytes_in_base, overlap};
use super::portable::append;
use crate::dtype::Type;
use crate::error::Result;
use crate::graph::GraphRef;
use crate::ops::Placement::InPlace;
use crate::ops::{binary, copy, generate, view};
use crate::sys::memory::{try_collect, try_insert, try_push};
use crate::tensor::{Context, Layout, TensorRef};

const FLOAT: usize = size_of::<f32>();

/// The gradient of some bytes of a tensor that owns memory.
struct Stretch {
    bytes: Range<usize>,
    /// What those bytes hold.
    dtype: Type,
    /// A vector with one F32 for each of their elements.
    grad: TensorRef,
    /// Whether no other node reads `grad`, so that it may change in place.
    is_private: bool,
}

impl Stretch {
    /// How `tensor` would lie if it were F32, and the byte of `grad` at which it would start.
    fn place_of(&self, tensor: TensorRef) -> Result<(Layout, usize)> {
        Ok((layout_as_floats(tensor)?, self.offset_of(bytes_in_base(tensor).start, tensor.dtype())?))
    }

    fn offset_of(&self, byte: usize, dtype: Type) -> Result<usize> {
        let (offset, size) = (byte - self.bytes.start, dtype.block_bytes());
        ensure!(dtype == self.dtype, Unsupported: "the same memory is used as {dtype} and as {}", self.dtype);
        ensure!(offset.is_multiple_of(size), Unsupported: "two views of the same memory start within an element");
        Ok(offset / size * FLOAT)
    }

    /// Lets `change` write a part of the gradient in place.
    fn edit(
        &mut self,
        ctx: &Context,
        (layout, offset): (Layout, usize),
        change: impl FnOnce(TensorRef) -> Result<TensorRef>,
    ) -> Result<()> {
        let changed = change(view::strided(ctx, self.grad, layout, offset)?)?;
        self.grad = view::strided(ctx, changed, self.grad.layout(), offset.wrapping_neg())?;
        Ok(())
    }
}

fn layout_as_floats(tensor: TensorRef) -> Result<Layout> {
    let (Layout { dtype, shape, strides }, size) = (tensor.layout(), tensor.dtype().block_bytes());
    ensure!(
        dtype.is_float() && (0..4).all(|dim| shape[dim] == 1 || strides[dim].is_multiple_of(size)),
        Unsupported: "{tensor} is not made of whole f32, f16 or bf16 elements of its memory"
    );
    Ok(Layout { dtype: Type::F32, shape, strides: strides.map(|stride| (stride / size).wrapping_mul(FLOAT)) })
}

pub struct MemoryGradients<'a> {
    ctx: &'a Context,
    graph: GraphRef,
    /// For each owner of memory, terms that no writer has taken yet. Each is only as long as what was read, so one cache
    /// for all layers costs no more than one for each.
    waiting: HashMap<TensorRef, Vec<Stretch>>,
}

impl<'a> MemoryGradients<'a> {
    pub fn new(ctx: &'a Context, graph: GraphRef) -> Self {
        Self { ctx, graph, waiting: HashMap::new() }
    }

    /// Adds `term` to the gradient of the memory under `read`.
    pub fn add(&mut self, read: TensorRef, term: TensorRef) -> Result<()> {
        let grad = view::spread_over_span(self.ctx, term, layout_as_floats(read)?)?;
        self.keep(read.base(), Stretch { bytes: bytes_in_base(read), dtype: read.dtype(), grad, is_private: false })
    }

    fn keep(&mut self, base: TensorRef, stretch: Stretch) -> Result<()> {
        append(self.ctx, self.graph, stretch.grad)?;
        let mut all = self.waiting.remove(&base).unwrap_or_default();
        try_push(&mut all, stretch)?;
        try_insert(&mut self.waiting, base, all)
    }

    /// Removes the gradient of the elements that `writer` has set, and returns it if it `is_wanted`. `varied_before`
    /// tells whether some bytes depended on a parameter before that write.
    pub fn take(
        &mut self,
        writer: TensorRef,
        is_wanted: bool,
        varied_before: impl FnOnce(Range<usize>) -> bool,
    ) -> Result<Option<TensorRef>> {
        let (ctx, written) = (self.ctx, bytes_in_base(writer));
        let Some(all) = self.waiting.get_mut(&writer.base()) else { return Ok(None) };
        let terms = try_collect(all.extract_if(.., |term| overlap(&term.bytes, &written)))?;
        if terms.is_empty() {
            return Ok(None);
        }
        let widened = |all: Range<usize>, term: &Stretch| all.start.min(term.bytes.start)..all.end.max(term.bytes.end);
        let bytes = terms.iter().fold(written.clone(), widened);
        let sets_all = bytes == written && writer.layout().is_nested() && writer.layout().is_gapless();
        let rest_matters = !sets_all && varied_before(bytes.clone());
        if !is_wanted && !rest_matters {
            return Ok(None);
        }
        ensure!(
            !is_wanted || !writer.layout().may_overlap_itself(),
            Unsupported: "its elements may overwrite one another"
        );

        let mut sum = self.sum(terms, bytes, rest_matters)?;
        let place @ (layout, offset) = sum.place_of(writer)?;
        let mut taken = is_wanted.then(|| view::strided(ctx, sum.grad, layout, offset)).transpose()?;
        if rest_matters {
            // The copy enters the graph first, so it is made before the zeros are written.
            taken = taken.map(|part| copy::cont(ctx, part)).transpose()?;
            taken.map_or(Ok(()), |copy| append(ctx, self.graph, copy))?;
            sum.edit(ctx, place, |part| generate::fill(ctx, part, 0.0, InPlace))?;
            self.keep(writer.base(), sum)?;
        }
        Ok(taken)
    }

    /// The sum of `terms`, which lie within `bytes`.
    fn sum(&self, mut terms: Vec<Stretch>, bytes: Range<usize>, must_be_private: bool) -> Result<Stretch> {
        let (ctx, dtype, stays_as_it_is) = (self.ctx, terms[0].dtype, terms.len() == 1 && !must_be_private);
        let mut sum = match terms.iter().position(|term| term.bytes == bytes && (term.is_private || stays_as_it_is)) {
            Some(index) => terms.swap_remove(index),
            None => {
                let grad = generate::zeros(ctx, Type::F32, [bytes.len() / dtype.block_bytes(), 1, 1, 1])?;
                Stretch { bytes, dtype, grad, is_private: true }
            }
        };
        for term in terms {
            let place = (term.grad.layout(), sum.offset_of(term.bytes.start, term.dtype)?);
            sum.edit(ctx, place, |part| binary::add(ctx, part, term.grad, InPlace))?;
        }
        Ok(sum)
    }
}
