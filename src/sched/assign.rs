//! Picks a lane for each tensor.
//!
//! Tensors that have memory stay with it, inputs start on the CPU, and ops go to their weights. The other ops join their
//! neighbours in the graph's order, so that there are few splits, and an accelerator before the CPU.

use super::{Lane, is_view_op};
use crate::backend::{Buffer, BufferType, TensorMap, Usage, host, reserve_entries};
use crate::error::{Error, Result};
use crate::graph::GraphRef;
use crate::ops::describe;
use crate::sys::memory::try_collect;
use crate::tensor::{Op, TensorFlag, TensorRef};

/// The lane of each tensor that has one.
#[derive(Default)]
pub struct Assignment(TensorMap<u8>);

impl Assignment {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    pub fn get(&self, tensor: TensorRef) -> Option<usize> {
        self.0.get(&tensor).map(|&lane| lane.into())
    }

    #[inline]
    pub fn set(&mut self, tensor: TensorRef, lane: usize) -> Result<()> {
        reserve_entries(&mut self.0, 1).map(|()| _ = self.0.insert(tensor, lane as u8))
    }

    /// Sets the lane of a tensor that has none.
    fn suggest(&mut self, tensor: TensorRef, lane: usize) -> Result<()> {
        reserve_entries(&mut self.0, 1).map(|()| _ = self.0.entry(tensor).or_insert(lane as u8))
    }

    /// Whether `lane` can use `tensor` where it is or will be.
    pub fn reaches(&self, lanes: &[Lane], lane: usize, tensor: TensorRef) -> bool {
        let planned = || self.get(tensor.base()).or_else(|| self.get(tensor)).map(|home| lanes[home].buft);
        present_memory(tensor).or_else(planned).is_some_and(|buft| lanes[lane].accepts(buft))
    }

    /// Gives a lane to every tensor of `graph` that has none.
    pub fn complete(&mut self, lanes: &[Lane], graph: GraphRef, offload: bool) -> Result<()> {
        reserve_entries(&mut self.0, graph.n_nodes() + graph.n_leafs())?;
        if let [only] = lanes {
            return self.all_on(only, graph);
        }
        for tensor in graph.leafs().chain(graph.nodes()) {
            if self.get(tensor.checked()?).is_none()
                && let Some(lane) = anchor(lanes, tensor, offload)?
            {
                self.set(tensor, lane)?;
            }
        }

        let mut ops = try_collect(graph.nodes().filter(|&node| !is_view_op(node)).map(|node| (node, self.get(node))))?;
        for spreading in [lanes.len() - 1, lanes.len()] {
            spread(&lanes[..spreading], ops.iter_mut());
            spread(&lanes[..spreading], ops.iter_mut().rev());
        }
        ops.iter().filter_map(|&(node, lane)| Some((node, lane?))).try_for_each(|(node, lane)| self.set(node, lane))?;
        for (node, lane) in ops {
            let lane = match lane {
                Some(lane) => self.promoted(lanes, node, lane),
                None => self.nearest_sources(lanes, node).ok_or_else(|| unsupported(node))?,
            };
            self.set(node, lane)?;
        }

        graph.nodes().try_for_each(|node| self.settle(lanes, node))?;
        graph.leafs().try_for_each(|leaf| self.suggest(leaf, lanes.len() - 1))
    }

    /// With one lane there is no choice, and the backend itself reports an op that it lacks.
    fn all_on(&mut self, lane: &Lane, graph: GraphRef) -> Result<()> {
        for tensor in graph.leafs().chain(graph.nodes()) {
            if let Some(buft) = present_memory(tensor).filter(|&buft| !lane.accepts(buft)) {
                return Err(stranded(tensor, buft));
            }
            self.0.insert(tensor, 0);
        }
        Ok(())
    }

    /// The best lane that shares the memory of `lane` and can take `node` over without a copy, as BLAS does from the CPU.
    fn promoted(&self, lanes: &[Lane], node: TensorRef, lane: usize) -> usize {
        let can_take = |&other: &usize| {
            lanes[other].buft == lanes[lane].buft
                && lanes[other].suits(node)
                && node.sources().all(|source| self.reaches(lanes, other, source))
        };
        (0..lane).find(can_take).unwrap_or(lane)
    }

    /// Of the lanes that support `node`, the first that needs the fewest copies.
    fn nearest_sources(&self, lanes: &[Lane], node: TensorRef) -> Option<usize> {
        let copies = |&lane: &usize| node.sources().filter(|&source| !self.reaches(lanes, lane, source)).count();
        (0..lanes.len()).filter(|&lane| lanes[lane].device.supports_op(node)).min_by_key(copies)
    }

    /// Puts a view with its base and a leaf with its first reader, and an in-place op where it can reach its memory.
    fn settle(&mut self, lanes: &[Lane], node: TensorRef) -> Result<()> {
        let supporting = || (0..lanes.len()).filter(|&lane| lanes[lane].device.supports_op(node));
        let lane = self.get(node).or_else(|| self.get(node.base())).or_else(|| supporting().next());
        let mut lane = lane.ok_or_else(|| unsupported(node))?;
        if let Some(base) = node.view_src() {
            self.suggest(base, lane)?;
            if !node.op().is_empty() && !self.reaches(lanes, lane, base) {
                match supporting().find(|&other| self.reaches(lanes, other, base)) {
                    Some(other) => lane = other,
                    None if node.is_empty() || !node.has(TensorFlag::Compute) => (),
                    None => {
                        bail!(Unsupported: "{node} is written in place, and no backend that reaches {base} can run {:?}", describe(node))
                    }
                }
            }
        }
        self.set(node, lane)?;
        for source in node.sources() {
            let home = self.get(source.base()).unwrap_or(lane);
            self.suggest(source, home)?;
        }
        Ok(())
    }
}

impl Lane {
    /// A BLAS library would first decode quantized weights to floats, so the CPU multiplies those much faster.
    fn suits(&self, node: TensorRef) -> bool {
        let is_quantized = |weights: TensorRef| weights.dtype().is_quantized() && weight_buffer(weights).is_some();
        let is_slow =
            || node.op() == Op::MulMat && node.src(0).is_some_and(is_quantized) && self.device.name() == c"BLAS";
        self.device.supports_op(node) && !is_slow()
    }

    #[inline]
    pub(super) fn accepts(&self, buft: BufferType) -> bool {
        buft == self.buft || self.device.supports_buffer_type(buft)
    }
}

/// The type of the memory that `tensor` already has. Data without a buffer is the host's.
#[inline]
fn present_memory(tensor: TensorRef) -> Option<BufferType> {
    Buffer::of(tensor).map(Buffer::buffer_type).or_else(|| (!tensor.data().is_null()).then(host::buffer_type))
}

/// The buffer of `tensor`, if it is a weight.
pub fn weight_buffer(tensor: TensorRef) -> Option<Buffer> {
    Buffer::attached_to(tensor).filter(|buffer| buffer.usage() == Usage::Weights)
}

/// The lane that `tensor` has whatever its neighbours do, if any.
fn anchor(lanes: &[Lane], tensor: TensorRef, offload: bool) -> Result<Option<usize>> {
    let cpu = lanes.len() - 1;
    let beside = |buft| lanes.iter().position(|lane| lane.accepts(buft) && lane.suits(tensor));
    if let Some(buft) = present_memory(tensor) {
        return beside(buft).map(Some).ok_or_else(|| stranded(tensor, buft));
    }
    if tensor.has(TensorFlag::Input) {
        return Ok(Some(cpu));
    }
    // The weights of these two (frequencies, sinks) are far smaller than their other operands.
    let follows_weights = !matches!(tensor.op(), Op::Rope | Op::FlashAttnExt);
    let Some(weights) = tensor.sources().find_map(weight_buffer).filter(|_| follows_weights) else { return Ok(None) };
    let home = beside(weights.buffer_type());
    if offload && home == Some(cpu) && weights.is_host() {
        let is_eager = |lane: &Lane| lane.device.supports_op(tensor) && lane.device.wants_offload(tensor);
        return Ok(lanes[..cpu].iter().position(is_eager).or(home));
    }
    Ok(home)
}

/// Carries each op's lane on to the free ops after it that the lane supports. An op outside `lanes` stops the spread.
fn spread<'a>(lanes: &[Lane], ops: impl Iterator<Item = &'a mut (TensorRef, Option<usize>)>) {
    let mut carried = None;
    for (node, lane) in ops {
        match *lane {
            Some(own) => carried = (own < lanes.len()).then_some(own),
            None => *lane = carried.filter(|&carried| lanes[carried].device.supports_op(*node)),
        }
    }
}

fn unsupported(node: TensorRef) -> Error {
    error!(Unsupported: "no backend can run {:?} for {node}", describe(node))
}

fn stranded(tensor: TensorRef, buft: BufferType) -> Error {
    error!(Unsupported: "{tensor} is already in a {buft} buffer, where no backend can run {:?} on it", describe(tensor))
}
