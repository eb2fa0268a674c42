//! Reading and writing at positions that a tensor lists.

use super::Entry;
use crate::error::Result;
use crate::lazy::{DType, Index, Tensor, Update};
use crate::onnx::call::{Call, Operator, plain, single};
use crate::onnx::setup::Setup;
use crate::onnx::small;
use crate::onnx::value::{Value, position};

pub const OPERATORS: &[Entry] = &[
    ("Gather", 2..=2, gather),
    ("GatherElements", 2..=2, gather_elements),
    ("GatherND", 2..=2, gather_nd),
    ("Scatter", 3..=3, scatter_elements),
    ("ScatterElements", 3..=3, scatter_elements),
    ("ScatterND", 3..=3, scatter_nd),
    ("TensorScatter", 2..=3, tensor_scatter),
    ("Compress", 2..=2, compress),
    ("NonZero", 1..=1, |_| single(nonzero)),
    ("ReverseSequence", 2..=2, reverse_sequence),
];

const ALL: Index = Index::Range(None, None, 1);

/// The numbers below `len`, along one of so many axes.
pub fn counting(len: usize, axis: usize, axes: usize) -> Result<Tensor> {
    Tensor::arange(0..len)?.reshape((0..axes).map(|at| if at == axis { len } else { 1 }))
}

fn gather(node: &mut Setup) -> Result<Operator> {
    let axis = node.int("axis", 0)?;
    single(move |call| {
        let (x, ids) = (call.value(0)?, call.value(1)?);
        let axis = x.axis(axis)?;
        let inside =
            |ids: Vec<i64>| ids.into_iter().map(|id| position(id, x.shape()[axis])).collect::<Option<Vec<_>>>();
        let known = ids.small().and_then(|_| inside(ids.ints().ok()?));
        if let Some(known) = known.as_ref().filter(|_| x.axes() == 1)
            && let Some(result) = small::picked(x, ids.shape(), |at| known[at])
        {
            return Ok(result);
        }
        let taken = match known.as_deref() {
            Some(&[only]) => {
                let shape = [&x.shape()[..axis], ids.shape(), &x.shape()[axis + 1..]].concat();
                x.tensor()?.narrow(axis as isize, only..only + 1)?.reshape(shape)
            }
            _ => x.tensor()?.take(ids.tensor()?, axis as isize),
        };
        Value::typed(taken?, x.dtype())
    })
}

/// The part of `x` that `ids` stands over: they may be shorter along the other axes.
fn covered(x: &Tensor, ids: &Tensor, axis: usize) -> Result<Vec<Index>> {
    let fits = ids.axes() == x.axes() && (0..x.axes()).all(|at| at == axis || ids.shape()[at] <= x.shape()[at]);
    ensure!(fits, "the indices {ids:?} do not fit {x:?} beside axis {axis}");
    Ok(ids.shape().iter().enumerate().map(|(at, &len)| if at == axis { ALL } else { (..len).into() }).collect())
}

fn gather_elements(node: &mut Setup) -> Result<Operator> {
    let axis = node.int("axis", 0)?;
    plain(move |call| {
        let (x, ids, axis) = (call.tensor(0)?, call.tensor(1)?, call.value(0)?.axis(axis)?);
        x.slice(covered(x, ids, axis)?)?.take_along_axis(ids, axis as isize)
    })
}

fn reduction(node: &mut Setup) -> Result<Update> {
    use Update::*;
    node.choice("reduction", &[("none", Replace), ("add", Add), ("mul", Multiply), ("max", Maximum), ("min", Minimum)])
}

fn scatter_elements(node: &mut Setup) -> Result<Operator> {
    let (axis, update) = (node.int("axis", 0)?, reduction(node)?);
    plain(move |call| {
        let (x, ids, axis) = (call.tensor(0)?, call.tensor(1)?, call.value(0)?.axis(axis)?);
        let part = covered(x, ids, axis)?;
        x.with_slice(part.clone(), x.slice(part)?.put_along_axis(ids, call.tensor(2)?, axis as isize, update))
    })
}

/// An index for each of the first `batch` axes, which they share with the data, and for each position of their last axis.
fn tuples(ids: &Tensor, batch: usize) -> Result<Vec<Index>> {
    let width = ids.len(-1)?;
    ensure!(batch < ids.axes() && (1..=8).contains(&width), "the last axis of {ids:?} must hold positions");
    let shared = (0..batch).map(|axis| counting(ids.shape()[axis], axis, ids.axes() - 1));
    shared.chain((0..width).map(|at| ids.slice((Index::Ellipsis, at)))).map(|list| list.map(Index::Take)).collect()
}

fn gather_nd(node: &mut Setup) -> Result<Operator> {
    let batch = node.int("batch_dims", 0)?.try_into().unwrap_or(usize::MAX);
    plain(move |call| call.tensor(0)?.slice(tuples(call.tensor(1)?, batch)?))
}

fn scatter_nd(node: &mut Setup) -> Result<Operator> {
    let update = reduction(node)?;
    plain(move |call| call.tensor(0)?.updated(tuples(call.tensor(1)?, 0)?, call.tensor(2)?, update))
}

fn tensor_scatter(node: &mut Setup) -> Result<Operator> {
    let (axis, wraps) = (node.int("axis", -2)?, node.choice("mode", &[("linear", false), ("circular", true)])?);
    plain(move |call| {
        let (cache, new, axis) = (call.tensor(0)?, call.tensor(1)?, call.value(0)?.axis(axis)?);
        let mut positions = counting(new.len(axis as isize)?, axis, new.axes())?;
        if let Some(starts) = call.maybe_tensor(2)? {
            positions = (positions + starts.reshape((0..new.axes()).map(|at| if at == 0 { -1 } else { 1 })))?;
        }
        let positions = if wraps { positions.remainder(cache.shape()[axis])? } else { positions };
        cache.put_along_axis(&positions, new, axis as isize, Update::Replace)
    })
}

fn compress(node: &mut Setup) -> Result<Operator> {
    let axis = node.maybe_int("axis")?;
    plain(move |call| {
        let (x, kept) = (call.tensor(0)?, call.tensor(1)?.reshape([-1])?.nonzero()?.remove(0));
        axis.map_or_else(|| x.reshape([x.elements()])?.take(&kept, 0), |axis| x.take(&kept, super::axis(axis)))
    })
}

fn nonzero(call: &Call) -> Result<Value> {
    let x = call.tensor(0)?;
    if x.axes() == 0 {
        let count = x.astype(DType::BOOL)?.item::<i64>()?;
        return Ok(Tensor::full(&[0, count as usize], 0i64)?.into());
    }
    Ok(Tensor::stack(&x.nonzero()?.iter().collect::<Vec<_>>(), 0)?.into())
}

fn reverse_sequence(node: &mut Setup) -> Result<Operator> {
    let (batch, time) = (node.int("batch_axis", 1)?, node.int("time_axis", 0)?);
    plain(move |call| {
        let x = call.value(0)?;
        let (batch, time) = (x.axis(batch)?, x.axis(time)?);
        let lengths = call.tensor(1)?.reshape((0..x.axes()).map(|at| if at == batch { x.shape()[at] } else { 1 }))?;
        let steps = counting(x.shape()[time], time, x.axes())?;
        let positions = steps.less(&lengths)?.select((&lengths - &steps)? - 1, &steps)?;
        x.tensor()?.take_along_axis(&positions, time as isize)
    })
}
