//! Products with integer weights.

use super::Entry;
use super::fused_attention::{Heads, unpacked};
use super::quantization::integer_product;
use crate::error::Result;
use crate::lazy::{DType, InputRounding, IntegerWeights, PackedWeights, Tensor};
use crate::onnx::call::{Call, Operator, plain, single};
use crate::onnx::rewrite::{self, quantized};
use crate::onnx::setup::Setup;
use crate::onnx::value::Value;
use crate::onnx::weights::{allowed_rounding, is_worth_packing, packed_integers};

pub const OPERATORS: &[Entry] = &[("MatMulInteger", 2..=4, matmul_integer)];
pub const MICROSOFT: &[Entry] = &[
    ("MatMulNBits", 3..=6, matmul_n_bits),
    ("DynamicQuantizeMatMul", 3..=5, dynamic_quantize_matmul),
    ("MatMulIntegerToFloat", 4..=7, matmul_integer_to_float),
    ("QAttention", 5..=8, attention),
];

/// The `accuracy_level` that lets inputs be rounded to 8 bits.
const INT8_LEVEL: i64 = 4;

fn is_bytes(value: &Value) -> bool {
    [DType::I8, DType::U8].contains(&value.dtype())
}

fn biased(product: Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let Some(bias) = bias else { return Ok(product) };
    ensure!(
        bias.shape() == [product.len(-1)?],
        "the bias {bias:?} must have an element for each column of {product:?}"
    );
    product + bias
}

/// The inputs at these positions, if each is a constant that loading may compute, or is left out.
fn constants<const N: usize>(node: &mut Setup, indices: [usize; N]) -> Option<[Option<Value>; N]> {
    let values = indices.map(|index| node.constant(index).filter(|value| node.affords(value)));
    indices.iter().zip(&values).all(|(&index, value)| value.is_some() == node.has_input(index)).then_some(values)
}

/// Integers less their zero point, as floats. A vector of those has one for each row, or else for each column.
fn centred(values: &Value, zero: Option<&Value>, by_rows: bool) -> Result<Tensor> {
    ensure!(is_bytes(values), "{values:?} must be i8 or u8");
    let floats = values.tensor()?.astype(DType::F32)?;
    let Some(zero) = zero else { return Ok(floats) };
    ensure!(zero.dtype() == values.dtype(), "the zero point {zero:?} must have the type of {values:?}");
    floats - along(zero, values, by_rows)?
}

/// Scales or zero points, in a shape that broadcasts to the matrices. They must not vary along the depth.
fn along(factors: &Value, matrices: &Value, by_rows: bool) -> Result<Tensor> {
    let tensor = factors.tensor()?.astype(DType::F32)?;
    if factors.elements() == 1 {
        return tensor.reshape([0usize; 0]);
    }
    let tensor = if factors.axes() == 1 { tensor.expand_dims(if by_rows { 1 } else { 0 })? } else { tensor };
    let fits = tensor.len(if by_rows { -1 } else { -2 })? == 1 && tensor.broadcast_to(matrices.shape()).is_ok();
    ensure!(
        fits,
        "{factors:?} must have one element for each {} of {matrices:?}",
        if by_rows { "row" } else { "column" }
    );
    Ok(tensor)
}

/// A matrix of bytes among a node's inputs, `[depth, outputs]`, with the positions of its scales and zero points.
struct Matrix {
    indices: [usize; 3],
    packed: Option<PackedWeights>,
}

impl Matrix {
    /// A position past the inputs stands for no scales.
    fn new(node: &mut Setup, indices: [usize; 3]) -> Result<Self> {
        let suits = |values: &Value| {
            is_bytes(values) && matches!(*values.shape(), [depth, outputs] if is_worth_packing([outputs, depth]))
        };
        let Some([Some(values), scales, zeros]) =
            constants(node, indices).filter(|[values, ..]| values.as_ref().is_some_and(suits))
        else {
            return Ok(Self { indices, packed: None });
        };
        centred(&values, zeros.as_ref(), false)?;
        let as_rows = |each: &Value| along(each, &values, false)?.reshape([-1, 1]);
        let scales = scales.as_ref().map_or_else(|| Tensor::full(&[], 1.0), as_rows)?;
        let (rows, zeros) = (values.tensor()?.transpose(0, 1)?, zeros.as_ref().map(as_rows).transpose()?);
        Ok(Self { indices, packed: Some(packed_integers(&rows, rows.len(1)?, &scales, zeros.as_ref())?) })
    }

    /// For a node that only calls [`Self::after`].
    fn alone(node: &mut Setup, indices: [usize; 3]) -> Result<Self> {
        let matrix = Self::new(node, indices)?;
        matrix.packed.iter().for_each(|_| node.release(indices[0]));
        Ok(matrix)
    }

    /// `x @ matrix`
    fn after(&self, x: &Tensor, rounding: InputRounding, call: &Call) -> Result<Tensor> {
        if let Some(packed) = &self.packed {
            return x.packed_linear(packed, rounding);
        }
        let [values, scales, zeros] = self.indices;
        let scales = along(call.value(scales)?, call.value(values)?, false)?;
        x.matmul(&(centred(call.value(values)?, call.maybe(zeros), false)? * scales)?)
    }
}

fn matmul_integer(node: &mut Setup) -> Result<Operator> {
    let matrix = if node.options().rewrites { Matrix::new(node, [1, usize::MAX, 3])?.packed } else { None };
    single(move |call| {
        rewrite::apply(call.pass, integer_product(call, [0, 2, 1, 3])?.into(), |_| {
            quantized::sums(call, matrix.as_ref()?)
        })
    })
}

fn dynamic_quantize_matmul(node: &mut Setup) -> Result<Operator> {
    let matrix = Matrix::alone(node, [1, 2, 3])?;
    plain(move |call| biased(matrix.after(call.tensor(0)?, InputRounding::Dynamic, call)?, call.maybe_tensor(4)?))
}

/// The floats that bytes, their scale and their zero point stand for, and a rounding that loses nothing more of them.
fn dequantized_inputs(call: &Call, [values, scale, zero]: [usize; 3]) -> Result<(Tensor, InputRounding)> {
    let (values, scale, zero) = (call.value(values)?, call.value(scale)?, call.maybe(zero));
    if let Some([x, _]) = quantized::before_dynamic(values, zero).filter(|[_, own]| own.is(scale)) {
        call.pass.count("dynamic_int8");
        return Ok((x.tensor()?.clone(), InputRounding::Dynamic));
    }
    Ok(((centred(values, zero, true)? * along(scale, values, true)?)?, InputRounding::Exact))
}

fn matmul_integer_to_float(node: &mut Setup) -> Result<Operator> {
    let matrix = Matrix::alone(node, [1, 3, 5])?;
    single(move |call| {
        let (x, rounding) = dequantized_inputs(call, [0, 2, 4])?;
        Value::typed(biased(matrix.after(&x, rounding, call)?, call.maybe_tensor(6)?)?, call.value(2)?.dtype())
    })
}

fn attention(node: &mut Setup) -> Result<Operator> {
    node.only("do_rotary", &[0])?;
    node.only("past_present_share_buffer", &[0])?;

    let (heads, matrix) = (Heads::new(node)?, Matrix::alone(node, [1, 4, 7])?);
    single(move |call| {
        let (x, rounding) = dequantized_inputs(call, [0, 3, 6])?;
        let all = biased(matrix.after(&x, rounding, call)?, Some(call.tensor(2)?))?;
        let operands = unpacked(&all, [all.len(-1)? / 3; 3], [heads.count; 3])?;
        Value::typed(heads.attend(operands.each_ref(), call.maybe_tensor(5)?, None)?, call.value(2)?.dtype())
    })
}

/// The first `len` integers of so many bits in each row of bytes, as floats. The lowest bits come first.
pub fn fields(bytes: &Tensor, bits: usize, len: usize) -> Result<Tensor> {
    let (shifts, mut shape): (Vec<i32>, _) = ((0..8).step_by(bits).collect(), bytes.shape().to_vec());
    shape.last_mut().into_iter().for_each(|last| *last *= shifts.len());
    let fields = bytes.astype(DType::I32)?.expand_dims(-1)?.shift_right(Tensor::new(&shifts, &[shifts.len()])?)?;
    fields.and((1i32 << bits) - 1)?.astype(DType::F32)?.reshape(shape)?.narrow(-1, 0..len)
}

/// The sizes of `MatMulNBits`.
#[derive(Clone, Copy)]
struct Blocks {
    outputs: usize,
    inputs: usize,
    bits: usize,
    block: usize,
}

impl Blocks {
    fn count(self) -> usize {
        self.inputs.div_ceil(self.block)
    }

    /// As a row of `len` for each output.
    fn rows(self, name: &str, value: &Value, len: usize) -> Result<Tensor> {
        ensure!(
            self.outputs.checked_mul(len) == Some(value.elements()),
            "its {name} {value:?} must be {} rows of {len}",
            self.outputs
        );
        value.tensor()?.reshape([self.outputs, len])
    }

    fn values(self, values: &Value) -> Result<Tensor> {
        ensure!(values.dtype() == DType::U8, "its weights {values:?} must be u8");
        self.rows("weights", values, self.count() * self.block * self.bits / 8)
    }

    /// The scales and the zero points, for each block of each row.
    fn factors(self, scales: &Value, zeros: Option<&Value>) -> Result<[Tensor; 2]> {
        let (name, count) = ("zero points", self.count());
        let zeros = match zeros {
            None => Tensor::full(&[self.outputs, count], (1 << (self.bits - 1)) as f32),
            Some(zeros) if zeros.dtype() == DType::U8 => {
                fields(&self.rows(name, zeros, (count * self.bits).div_ceil(8))?, self.bits, count)
            }
            Some(zeros) if zeros.dtype().is_real() => self.rows(name, zeros, count),
            Some(zeros) => bail!("its {name} {zeros:?} must be u8 or floats"),
        };
        Ok([self.rows("scales", scales, count)?, zeros?])
    }

    fn packed(self, values: &Value, scales: &Value, zeros: Option<&Value>) -> Result<PackedWeights> {
        let (Self { inputs, bits, block, .. }, values, [scales, zeros]) =
            (self, self.values(values)?, self.factors(scales, zeros)?);
        if bits < 4 {
            return packed_integers(&fields(&values, bits, inputs)?.astype(DType::U8)?, block, &scales, Some(&zeros));
        }
        PackedWeights::integers(IntegerWeights {
            values: &values,
            bits,
            inputs,
            block,
            scales: &scales,
            zeros: Some(&zeros),
        })
    }

    /// For weights that are not constant, or whose blocks are named one by one.
    fn floats(self, call: &Call) -> Result<Tensor> {
        let values = fields(&self.values(call.value(1)?)?, self.bits, self.inputs)?;
        let blocks = match call.maybe_tensor(4)? {
            Some(blocks) => blocks.reshape([-1])?.narrow(0, 0..self.inputs)?,
            None => Tensor::arange(0..self.inputs)?.floor_div(self.block as i32)?,
        };
        let [scales, zeros] = self.factors(call.value(2)?, call.maybe(3))?;
        (values - zeros.take(&blocks, 1))? * scales.take(&blocks, 1)
    }
}

fn matmul_n_bits(node: &mut Setup) -> Result<Operator> {
    let (inputs, outputs, block) = (node.count("K", None)?, node.count("N", None)?, node.count("block_size", None)?);
    let (bits, level) = (node.count("bits", Some(4))?, node.int("accuracy_level", 0)?);
    ensure!(block >= 16 && block.is_power_of_two(), BadFile: "its block_size must be a power of 2 from 16 on, not {block}");
    ensure!((0..=INT8_LEVEL).contains(&level), BadFile: "its accuracy_level must be from 0 to {INT8_LEVEL}, not {level}");
    node.only("weight_prepacked", &[0])?;
    if ![2, 4, 8].contains(&bits) {
        node.lacks(format_args!("bits = {bits}"));
        return plain(|call| call.tensor(0).cloned());
    }
    let blocks = Blocks { outputs, inputs, bits, block };
    let rounding = if level == INT8_LEVEL { InputRounding::Dynamic } else { allowed_rounding(node.options()) };
    let mut packed = None;
    if let Some([Some(values), Some(scales), zeros, None]) =
        constants(node, [1, 2, 3, 4]).filter(|_| is_worth_packing([outputs, inputs]))
    {
        packed = Some(blocks.packed(&values, &scales, zeros.as_ref())?);
        (1..=3).for_each(|index| node.release(index));
    }
    plain(move |call| {
        let product = match &packed {
            Some(packed) => call.tensor(0)?.packed_linear(packed, rounding),
            None => call.tensor(0)?.linear(&blocks.floats(call)?),
        };
        biased(product?, call.maybe_tensor(5)?)
    })
}
