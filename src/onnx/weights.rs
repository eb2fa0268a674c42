//! The forms in which a model keeps the constant matrices of its products.

use super::Options;
use super::rewrite::quantized;
use super::value::Value;
use crate::error::Result;
use crate::lazy::{DType, Device, InputRounding, IntegerWeights, PackedWeights, Tensor};
use crate::sys::memory::try_collect;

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
    let ([outputs, inputs], mut bytes) = ([rows.len(0)?, rows.len(1)?], rows.contiguous()?.to_bytes()?);
    // The file may have had them as 4 bits. Adding the offset makes them unsigned.
    let [narrow, wide]: [u8; 2] = if rows.dtype() == DType::I8 { [8, 128] } else { [0, 0] };
    let is_narrow = inputs.is_multiple_of(2) && bytes.iter().all(|byte| byte.wrapping_add(narrow) < 16);
    let (bits, offset) = if is_narrow { (4, narrow) } else { (8, wide) };
    bytes.iter_mut().for_each(|byte| *byte = byte.wrapping_add(offset));
    if is_narrow {
        bytes = try_collect(bytes.as_chunks().0.iter().map(|&[low, high]| low | high << 4))?;
    }
    let values = &Tensor::from_bytes(DType::U8, &[outputs, inputs * bits / 8], &bytes)?;
    let zeros = (zeros.map_or_else(|| Tensor::zeros(&[]), |zeros| zeros.astype(DType::F32))? + f32::from(offset))?;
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
