//! Small values, such as shapes, as plain numbers. Arithmetic on them builds no graph, and gives the tensors' own results.
//!
//! Each function gives `None` for what it leaves to the tensors, which also report any mistake.

use half::{bf16, f16};

use super::value::Value;
use crate::error::Result;
use crate::lazy::{DType, Tensor};

/// The most elements of a small value.
pub const MOST: usize = 64;

#[derive(Clone)]
pub enum Numbers {
    /// Booleans are 0 and 1.
    Ints(Vec<i64>),
    Floats(Vec<f32>),
}

pub struct Small {
    pub shape: Vec<usize>,
    pub numbers: Numbers,
}

impl Numbers {
    pub fn decode(dtype: DType, bytes: &[u8]) -> Option<Self> {
        fn each<const N: usize, T>(bytes: &[u8], read: impl Fn([u8; N]) -> T) -> Vec<T> {
            bytes.as_chunks().0.iter().map(|&element| read(element)).collect()
        }
        Some(match dtype {
            DType::I64 => Self::Ints(each(bytes, i64::from_le_bytes)),
            DType::I32 => Self::Ints(each(bytes, |element| i32::from_le_bytes(element).into())),
            DType::BOOL => Self::Ints(each(bytes, |[byte]| byte.into())),
            DType::F32 => Self::Floats(each(bytes, f32::from_le_bytes)),
            DType::F64 => Self::Floats(each(bytes, |element| f64::from_le_bytes(element) as f32)),
            DType::F16 => Self::Floats(each(bytes, |element| f16::from_le_bytes(element).into())),
            DType::BF16 => Self::Floats(each(bytes, |element| bf16::from_le_bytes(element).into())),
            _ => return None,
        })
    }

    pub fn ints(&self) -> Vec<i64> {
        match self {
            Self::Ints(numbers) => numbers.clone(),
            Self::Floats(numbers) => numbers.iter().map(|&number| number as i64).collect(),
        }
    }

    pub fn floats(&self) -> Vec<f32> {
        match self {
            Self::Ints(numbers) => numbers.iter().map(|&number| number as f32).collect(),
            Self::Floats(numbers) => numbers.clone(),
        }
    }

    fn picked(&self, positions: impl Iterator<Item = usize>) -> Self {
        match self {
            Self::Ints(numbers) => Self::Ints(positions.map(|at| numbers[at]).collect()),
            Self::Floats(numbers) => Self::Floats(positions.map(|at| numbers[at]).collect()),
        }
    }
}

impl Small {
    pub fn tensor(&self, dtype: DType) -> Result<Tensor> {
        match &self.numbers {
            Numbers::Floats(numbers) => Tensor::new(numbers, &self.shape),
            Numbers::Ints(numbers) => {
                let bytes = numbers.iter().flat_map(|number| number.to_le_bytes().into_iter().take(dtype.size()));
                Tensor::from_bytes(dtype, &self.shape, &bytes.collect::<Vec<_>>())
            }
        }
    }
}

/// The elements of `x` at the position that `source` gives for each of `shape`.
pub fn picked(x: &Value, shape: &[usize], source: impl Fn(usize) -> usize) -> Option<Value> {
    let count = shape.iter().try_fold(1usize, |count, &len| count.checked_mul(len))?;
    let small = x.small().filter(|_| count <= MOST && shape.len() <= 2)?;
    Some(Value::from_numbers(x.dtype(), shape, small.numbers.picked((0..count).map(source))))
}

/// Joins vectors.
pub fn joined(parts: &[&Value]) -> Option<Value> {
    let dtype = parts.first()?.dtype();
    let vectors = parts.iter().map(|part| Some(&part.small().filter(|_| part.axes() == 1)?.numbers));
    let vectors: Vec<_> = vectors.collect::<Option<_>>()?;
    let len = Some(parts.iter().map(|part| part.elements()).sum()).filter(|&len| len <= MOST)?;
    let numbers = match dtype.is_real() {
        true => Numbers::Floats(vectors.iter().flat_map(|vector| vector.floats()).collect()),
        false => Numbers::Ints(vectors.iter().flat_map(|vector| vector.ints()).collect()),
    };
    Some(Value::from_numbers(dtype, &[len], numbers))
}

pub fn cast(x: &Value, dtype: DType) -> Option<Value> {
    let numbers = &x.small()?.numbers;
    let rounded = |round: fn(f32) -> f32| Numbers::Floats(numbers.floats().into_iter().map(round).collect());
    let converted = match (dtype, numbers) {
        (DType::F32 | DType::F64, _) => rounded(|x| x),
        (DType::F16, _) => rounded(|x| f16::from_f32(x).into()),
        (DType::BF16, _) => rounded(|x| bf16::from_f32(x).into()),
        (DType::BOOL, _) => Numbers::Ints(numbers.floats().iter().map(|&x| (x != 0.0).into()).collect()),
        (DType::I64, _) => Numbers::Ints(numbers.ints()),
        (DType::I32, Numbers::Ints(numbers)) => Numbers::Ints(numbers.iter().map(|&x| (x as i32).into()).collect()),
        (DType::I32, Numbers::Floats(numbers)) => Numbers::Ints(numbers.iter().map(|&x| (x as i32).into()).collect()),
        _ => return None,
    };
    Some(Value::from_numbers(dtype, x.shape(), converted))
}

/// The shape of a result, if each operand has it or is one number.
fn common_shape<'a>(operands: &[&'a Value]) -> Option<&'a [usize]> {
    let widest = operands.iter().max_by_key(|operand| (operand.elements() != 1, operand.axes()))?.shape();
    let fits =
        |operand: &&Value| operand.shape() == widest || operand.elements() == 1 && operand.axes() <= widest.len();
    operands.iter().all(|operand| operand.small().is_some() && fits(operand)).then_some(widest)
}

fn pairs<T: Copy, U>(a: &[T], b: &[T], count: usize, function: impl Fn(T, T) -> U) -> Vec<U> {
    (0..count).map(|at| function(a[at % a.len()], b[at % b.len()])).collect()
}

/// A function of two elements, for each kind of number that it is worth having here. Comparisons give 0 or 1.
#[derive(Clone, Copy, Default)]
pub struct Arithmetic {
    pub ints: Option<fn(i64, i64) -> i64>,
    pub floats: Option<fn(f32, f32) -> f32>,
}

impl Arithmetic {
    /// The operands have one type.
    pub fn apply(self, a: &Value, b: &Value, dtype: DType) -> Option<Value> {
        let shape = common_shape(&[a, b])?;
        let count = shape.iter().product();
        let result = match (&a.small()?.numbers, &b.small()?.numbers) {
            (Numbers::Ints(a), Numbers::Ints(b)) => Numbers::Ints(pairs(a, b, count, self.ints?)),
            (Numbers::Floats(a), Numbers::Floats(b)) => Numbers::Floats(pairs(a, b, count, self.floats?)),
            _ => return None,
        };
        let result = Value::from_numbers(dtype, shape, result);
        if dtype.is_real() || dtype == DType::I64 { Some(result) } else { cast(&result, dtype) }
    }
}

pub fn select(condition: &Value, chosen: &Value, otherwise: &Value) -> Option<Value> {
    let shape = common_shape(&[condition, chosen, otherwise])?;
    let both =
        joined(&[&chosen.reshaped(&[chosen.elements()]).ok()?, &otherwise.reshaped(&[otherwise.elements()]).ok()?])?;
    let (truths, first) = (condition.small()?.numbers.ints(), chosen.elements());
    picked(
        &both,
        shape,
        |at| if truths[at % truths.len()] != 0 { at % first } else { first + at % otherwise.elements() },
    )
}
