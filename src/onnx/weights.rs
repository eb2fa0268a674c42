//! The forms in which a model keeps the constant matrices of its products.

use super::Options;
use super::rewrite::quantized;
use super::value::Value;
use crate::error::Result;
use crate::lazy::{DType, Device, InputRounding, IntegerWeights, PackedWeights, Tensor};

/// Packing would mostly pad a matrix that has fewer outputs.
const FEWEST_PACKED_OUTPUTS: usize = 16;

pub fn check_type(dtype: DType) -> Result<()> {
    ensure!(
        dtype.is_quantized() || [DType::I8, DType::F32, DType::F16, DType::BF16].contains(&dtype),
        "weights cannot be quantized to {dtype}; take int8, a float type such as f16, or one of blocks such as q8_0"
    );
    Ok(())
}

/// Multiplies inputs of `[..., depth]` by a constant matrix that it keeps in a form of its own.
pub type Product = Box<dyn Fn(&Value) -> Result<Tensor> + Send + Sync>;

pub fn is_worth_packing([outputs, inputs]: [usize; 2]) -> bool {
    outputs >= FEWEST_PACKED_OUTPUTS && inputs > 0
}

/// How a product with integer weights treats inputs that the file does not round.
pub fn allowed_rounding(options: &Options) -> InputRounding {
    let rounds = options.quantize.is_some_and(|dtype| dtype == DType::I8 || dtype.is_quantized());
    if rounds { InputRounding::Dynamic } else { InputRounding::Exact }
}

/// Packs rows of I8 or U8 for which [`is_worth_packing`] holds. The scales and the zero points broadcast to
/// `[outputs, blocks]`.
pub fn packed_integers(rows: &Tensor, block: usize, scales: &Tensor, zeros: Option<&Tensor>) -> Result<PackedWeights> {
    let (inputs, rows) = (rows.len(1)?, rows.contiguous()?);
    let (least, most) = (rows.min(..)?.item::<i32>()?, rows.max(..)?.item::<i32>()?);
    // The file may have had them as 4 bits.
    let lowest = if least < 0 { -8 } else { 0 };
    let (bits, lowest) = match rows.dtype() {
        _ if least >= lowest && most < lowest + 16 && inputs.is_multiple_of(2) => (4, lowest),
        DType::I8 => (8, -128),
        _ => (8, 0),
    };
    let mut values = (rows.astype(DType::I32)? - lowest)?;
    if bits == 4 {
        let pairs = values.reshape([rows.len(0)?, inputs / 2, 2])?;
        values = (pairs.narrow(2, 0..1)? + pairs.narrow(2, 1..2)? * 16)?.reshape([rows.len(0)?, inputs / 2])?;
    }
    let zeros = (zeros.map_or_else(|| Tensor::zeros(&[]), |zeros| zeros.astype(DType::F32))? - lowest)?;
    let values = &values.astype(DType::U8)?;
    PackedWeights::integers(IntegerWeights { values, bits, inputs, block, scales, zeros: Some(&zeros) })
}

/// `weight` is `[depth, outputs]`, or if `is_transposed` the other way round.
pub fn prepared(weight: &Value, is_transposed: bool, options: &Options) -> Result<Product> {
    let rows = if is_transposed { weight.tensor()?.clone() } else { weight.tensor()?.transpose(0, 1)? };
    let shape @ [_, inputs] = [rows.len(0)?, rows.len(1)?];
    let plain = |rows: Tensor| -> Result<Product> {
        let rows = rows.contiguous()?.to(Device::cpu())?;
        Ok(Box::new(move |x| x.tensor()?.linear(&rows)))
    };
    if !is_worth_packing(shape) {
        return plain(rows);
    }
    let rounding = allowed_rounding(options);
    if let Some(packed) = quantized::packed(weight, is_transposed)? {
        return Ok(Box::new(move |x| {
            let (x, rounding) = quantized::unrounded(x).unwrap_or((x, rounding));
            x.tensor()?.packed_linear(&packed, rounding)
        }));
    }
    let packed = match options.quantize {
        Some(DType::I8) => PackedWeights::int8(&rows)?,
        Some(dtype) if dtype != DType::F32 && inputs.is_multiple_of(dtype.stored().block_len()) => {
            return plain(rows.astype(dtype)?);
        }
        // Packing would double their size.
        _ if [DType::F16, DType::BF16].contains(&rows.dtype()) => return plain(rows),
        _ => PackedWeights::floats(&rows)?,
    };
    Ok(Box::new(move |x| x.tensor()?.packed_linear(&packed, rounding)))
}
