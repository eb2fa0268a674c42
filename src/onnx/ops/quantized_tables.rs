//! Embeddings of integers. Only the rows that are asked for become floats.

use super::quantized_products::fields;
use super::{Entry, plus};
use crate::error::Result;
use crate::lazy::{DType, Tensor};
use crate::onnx::call::{Operator, several, single};
use crate::onnx::rewrite::Form;
use crate::onnx::setup::Setup;
use crate::onnx::value::Value;

pub const MICROSOFT: &[Entry] =
    &[("GatherBlockQuantized", 3..=4, gather), ("QEmbedLayerNormalization", 1..=18, embed_norm)];

fn gather(node: &mut Setup) -> Result<Operator> {
    node.only("gather_axis", &[0])?;
    node.only("quantize_axis", &[1, -1])?;
    let (block, bits) = (node.count("block_size", Some(128))?, node.count("bits", Some(4))?);
    if ![2, 4, 8].contains(&bits) {
        node.lacks(format_args!("bits = {bits}"));
    }
    single(move |call| {
        let (table, ids, scales) = (call.value(0)?, call.tensor(1)?, call.value(2)?);
        let is_packed = !matches!(table.form(), Some(Form::Narrow));
        let fits = table.axes() == 2 && if is_packed { table.dtype() == DType::U8 } else { table.dtype().is_integer() };
        ensure!(fits, Unsupported: "its table must be a matrix of u8, or a constant one of 4 bits, not {table:?}");
        let per_byte = if is_packed { 8 / bits } else { 1 };
        let (count, len) = (table.shape()[0], table.shape()[1] * per_byte);
        let blocks = len.div_ceil(block);
        ensure!(scales.shape() == [count, blocks], "its scales {scales:?} must be [{count}, {blocks}]");
        let rows = |all: &Value, len: usize| {
            ensure!(
                all.shape() == [count, len.div_ceil(per_byte)] && all.dtype() == table.dtype(),
                "{all:?} does not fit {table:?}"
            );
            let rows = all.tensor()?.take(ids, 0)?;
            if is_packed { fields(&rows, bits, len) } else { rows.astype(DType::F32) }
        };
        let spread = |factors: Tensor| factors.repeat(block.min(len), -1)?.narrow(-1, 0..len);
        let zeros = match call.maybe(3) {
            Some(zeros) => spread(rows(zeros, blocks)?),
            None => Tensor::full(&[], if is_packed { (1 << (bits - 1)) as f32 } else { 0.0 }),
        };
        Value::typed(((rows(table, len)? - zeros)? * spread(scales.tensor()?.take(ids, 0)?))?, scales.dtype())
    })
}

fn embed_norm(node: &mut Setup) -> Result<Operator> {
    let eps = node.float("epsilon", 1e-12)?;
    several(2, move |call| {
        // The scale and the zero point of an input come 6 and 11 places after it.
        let floats = |index: usize, integers: &Tensor| {
            (integers.astype(DType::F32)? - call.float(index + 11)?)? * call.tensor(index + 6)?.reshape([0usize; 0])
        };
        let (rows, ids) =
            (|index: usize, ids: &Tensor| floats(index, &call.tensor(index)?.take(ids, 0)?), call.tensor(0)?);
        let placed = (rows(2, ids)? + rows(3, &Tensor::arange(0..ids.len(1)?)?))?;
        let sum = plus(placed, call.maybe_tensor(1)?.map(|segments| rows(4, segments)).transpose()?.as_ref())?;
        let result = sum.layer_norm(&(&floats(5, call.tensor(5)?)?, &floats(6, call.tensor(6)?)?), eps)?;
        let lengths =
            call.maybe_tensor(7)?.map_or_else(|| Tensor::zeros(&ids.shape()[..1]), |mask| mask.equal(1)?.sum(1))?;
        Ok(vec![result.into(), Value::typed(lengths, DType::I32)?])
    })
}
