//! Finds the first node whose result holds a NaN.

use crate::error::Result;
use crate::kernel::{RawView, RowReader};
use crate::ops;
use crate::tensor::{Op, Shape, TensorRef};

/// Fails if the node that was just computed has produced a NaN.
pub fn refuse_nan(node: TensorRef) -> Result<()> {
    // The rest of a table is not this node's doing.
    let produced = if node.op() == Op::SetRows { node.operand(0)? } else { node };
    let Some(index) = find(produced, f32::is_nan)? else { return Ok(()) };
    let inputs: Vec<_> = node.sources().map(|source| describe_input(node, source)).collect();
    bail!("GGML_RS_STOP_AT_NAN: NaN at {index:?}{}", inputs.concat())
}

fn describe_input(node: TensorRef, source: TensorRef) -> String {
    let is_overwritten =
        RawView::of(source).and_then(|source| Ok(source.overlaps(&RawView::of(node)?))).unwrap_or(false);
    let state = match (find(source, f32::is_nan), find(source, f32::is_infinite)) {
        _ if is_overwritten => "was overwritten by the result".into(),
        (Ok(Some(index)), _) => format!("has NaN at {index:?}"),
        (_, Ok(Some(index))) => format!("has an infinity at {index:?}"),
        (Ok(None), _) => "is finite".into(),
        (Err(_), _) => "cannot be read here".into(),
    };
    format!("; the input {source} (op {}) {state}", ops::describe(source).to_string_lossy())
}

fn find(tensor: TensorRef, is_wanted: impl Fn(f32) -> bool) -> Result<Option<Shape>> {
    // SAFETY: the CPU's graphs lie in host memory, and no node is running.
    let view = unsafe { RawView::of(tensor)?.readable() };
    let mut reader = RowReader::new(view);
    for row @ [i1, i2, i3] in view.rows(0..view.layout().rows()).filter(|_| !view.dtype().is_integer()) {
        if let Some(i0) = reader.row(row)?.iter().position(|&value| is_wanted(value)) {
            return Ok(Some([i0, i1, i2, i3]));
        }
    }
    Ok(None)
}
