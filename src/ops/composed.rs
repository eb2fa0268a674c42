//! Gradients of fused ops: the op is written out in simpler ones, and their rules are followed backwards.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::copy::cast;
use super::formula::Formula;
use super::{Backward, Placement, binary, def, legal, view};
use crate::dtype::Type;
use crate::error::Result;
use crate::tensor::{Context, Layout, MAX_SRC, TensorRef};

/// `a` as contiguous F32, whatever its type.
pub fn plain(ctx: &Context, a: TensorRef) -> Result<TensorRef> {
    if a.dtype() == Type::F32 { legal::contiguous(ctx, a) } else { cast(ctx, a, Type::F32) }
}

/// Part of one dimension. Quantized rows stay whole.
pub fn narrowed(ctx: &Context, a: TensorRef, dim: usize, range: Range<usize>) -> Result<TensorRef> {
    let mut layout: Layout = a.layout();
    layout.shape[dim] = range.len();
    if layout == a.layout() { Ok(a) } else { view::strided(ctx, a, layout, range.start * layout.strides[dim]) }
}

impl Backward<'_> {
    /// Finds the gradients of `equivalent`, which computes the node from its sources through new nodes. Only those
    /// of them that a gradient reads end up in the graph.
    pub(super) fn through(&mut self, equivalent: TensorRef) -> Result<()> {
        let (ctx, fused) = (self.ctx, self.node);
        let sought = |index: usize| fused.src(index).filter(|_| self.wanted[index]);
        let mut varying: HashSet<_> = (0..MAX_SRC).filter_map(sought).collect();
        let mut steps = Vec::new();
        for node in sources_first(equivalent, fused.sources().collect()) {
            let wanted = def(node.op()).wanted_sources(node, |source| varying.contains(&source));
            if wanted.contains(&true) && !node.dtype().is_integer() {
                varying.insert(node);
                steps.push((node, wanted));
            }
        }

        let mut grads = HashMap::from([(equivalent, self.grad)]);
        for (node, wanted) in steps.into_iter().rev() {
            let Some(grad) = grads.remove(&node) else { continue };
            for (source, term) in Backward::terms(ctx, node, grad, wanted)? {
                let sum = grads.get(&source).map_or(Ok(term), |&sum| binary::add(ctx, sum, term, Placement::New))?;
                grads.insert(source, sum);
            }
        }
        // A tensor that is several sources gets its whole gradient as the first of them.
        self.found = (0..MAX_SRC).filter_map(|index| grads.remove_entry(&sought(index)?)).collect();
        Ok(())
    }
}

impl<'a> Backward<'a> {
    /// Applies the rule of `node`, and gives each source's share of the gradient. Shares are F32 whatever their source
    /// is, since sums of small terms would vanish in 16 bits.
    pub fn terms(
        ctx: &'a Context,
        node: TensorRef,
        grad: TensorRef,
        wanted: [bool; MAX_SRC],
    ) -> Result<Vec<(TensorRef, TensorRef)>> {
        let no_rule = || error!(Unsupported: "this op has no gradient, but lies between a parameter and a loss");
        let rule = def(node.op()).grad.ok_or_else(no_rule)?;
        let mut varying = (0..MAX_SRC).filter(|&index| wanted[index]).filter_map(|index| node.src(index));
        if let Some(source) = varying.find(|source| !source.dtype().is_float()) {
            bail!(Unsupported: "{source} depends on a parameter, but only f32, f16 and bf16 have gradients");
        }
        let mut step = Self { ctx, node, grad: legal::dtype(ctx, grad, &[Type::F32])?, wanted, found: Vec::new() };
        if node.is_empty() {
            // Nothing depends on the sources, and no rule has to think of empty shapes.
            let zeros = |source| Formula(ctx).zeros_like(source);
            (0..MAX_SRC).try_for_each(|index| step.source(index, zeros))?;
        } else {
            rule(&mut step)?;
        }
        let checked = |(source, term): (TensorRef, TensorRef)| {
            ensure!(term.shape() == source.shape(), "the rule found {term} for {source}, which has another shape");
            Ok((source, legal::dtype(ctx, term, &[Type::F32])?))
        };
        step.found.into_iter().map(checked).collect()
    }
}

/// `root` and its ancestors, short of those that are `known`.
fn sources_first(root: TensorRef, mut known: HashSet<TensorRef>) -> Vec<TensorRef> {
    let (mut order, mut path) = (Vec::new(), vec![root]);
    known.insert(root);
    while let Some(&node) = path.last() {
        match node.sources().find(|&source| known.insert(source)) {
            Some(source) => path.push(source),
            None => order.extend(path.pop()),
        }
    }
    order
}
