//! Arithmetic, comparisons and logic, element by element.

use super::{Entry, MANY};
use crate::error::Result;
use crate::lazy::{DType, Tensor};
use crate::onnx::call::{Call, Operator, plain, single};
use crate::onnx::rewrite::{self, Piece};
use crate::onnx::setup::{Setup, required};
use crate::onnx::small::{self, Arithmetic};
use crate::onnx::value::Value;

macro_rules! comparison {
    ($method:ident, $operator:tt) => {
        |_| {
            let small = numbers(|a, b| (a $operator b).into(), |a, b| u8::from(a $operator b).into());
            single(move |call| combine(call, |a, b| a.$method(b), small, Some(DType::BOOL)))
        }
    };
}

pub const OPERATORS: &[Entry] = &[
    ("Abs", 1..=1, |_| unary(Tensor::abs, numbers(|x, _| x.wrapping_abs(), |x, _| x.abs()), None)),
    ("Acos", 1..=1, |_| mapped(Tensor::acos)),
    ("Acosh", 1..=1, |_| mapped(Tensor::acosh)),
    ("Asin", 1..=1, |_| mapped(Tensor::asin)),
    ("Asinh", 1..=1, |_| mapped(Tensor::asinh)),
    ("Atan", 1..=1, |_| mapped(Tensor::atan)),
    ("Atanh", 1..=1, |_| mapped(Tensor::atanh)),
    ("BitwiseNot", 1..=1, |_| mapped(Tensor::invert)),
    ("Ceil", 1..=1, |_| unary(Tensor::ceil, floats(|x, _| x.ceil()), None)),
    ("Cos", 1..=1, |_| mapped(Tensor::cos)),
    ("Cosh", 1..=1, |_| mapped(Tensor::cosh)),
    ("Erf", 1..=1, |_| unary(Tensor::erf, NONE, Some(Piece::Erf))),
    ("Exp", 1..=1, |_| mapped(Tensor::exp)),
    ("Expm1", 1..=1, |_| mapped(Tensor::expm1)),
    ("Floor", 1..=1, |_| unary(Tensor::floor, floats(|x, _| x.floor()), None)),
    ("Log", 1..=1, |_| mapped(Tensor::log)),
    ("Log1p", 1..=1, |_| mapped(Tensor::log1p)),
    ("Neg", 1..=1, |_| unary(|x| -x, numbers(|x, _| x.wrapping_neg(), |x, _| -x), Some(Piece::Neg))),
    ("Not", 1..=1, |_| unary(Tensor::invert, ints(|x, _| (x == 0).into()), None)),
    ("Reciprocal", 1..=1, |_| unary(|x| 1.0 / x, floats(|x, _| x.recip()), Some(Piece::Reciprocal))),
    ("Round", 1..=1, |_| mapped(Tensor::round)),
    ("Sigmoid", 1..=1, |_| unary(Tensor::sigmoid, NONE, Some(Piece::Sigmoid))),
    ("Sign", 1..=1, |_| mapped(Tensor::sign)),
    ("Sin", 1..=1, |_| mapped(Tensor::sin)),
    ("Sinh", 1..=1, |_| mapped(Tensor::sinh)),
    ("Sqrt", 1..=1, |_| unary(Tensor::sqrt, floats(|x, _| x.sqrt()), Some(Piece::Sqrt))),
    ("Tan", 1..=1, |_| mapped(Tensor::tan)),
    ("Tanh", 1..=1, |_| unary(Tensor::tanh, NONE, Some(Piece::Tanh))),
    ("IsInf", 1..=1, is_inf),
    ("IsNaN", 1..=1, is_nan),
    ("Add", 2..=2, |_| binary(|a, b| a + b, numbers(i64::wrapping_add, |a, b| a + b), Some(Piece::Add))),
    ("Sub", 2..=2, |_| binary(|a, b| a - b, numbers(i64::wrapping_sub, |a, b| a - b), Some(Piece::Sub))),
    ("Mul", 2..=2, |_| binary(|a, b| a * b, numbers(i64::wrapping_mul, |a, b| a * b), Some(Piece::Mul))),
    ("Div", 2..=2, |_| binary(quotient, numbers(whole_quotient, |a, b| a / b), Some(Piece::Div))),
    ("Mod", 2..=2, modulo),
    ("Pow", 2..=2, power),
    ("And", 2..=2, |_| binary(|a, b| a.and(b), ints(|a, b| a & b), None)),
    ("Or", 2..=2, |_| binary(|a, b| a.or(b), ints(|a, b| a | b), None)),
    ("Xor", 2..=2, |_| binary(|a, b| a.xor(b), ints(|a, b| a ^ b), None)),
    ("BitwiseAnd", 2..=2, |_| binary(|a, b| a.and(b), NONE, None)),
    ("BitwiseOr", 2..=2, |_| binary(|a, b| a.or(b), NONE, None)),
    ("BitwiseXor", 2..=2, |_| binary(|a, b| a.xor(b), NONE, None)),
    ("BitShift", 2..=2, shift),
    ("Equal", 2..=2, comparison!(equal, ==)),
    ("Greater", 2..=2, comparison!(greater, >)),
    ("GreaterOrEqual", 2..=2, comparison!(greater_equal, >=)),
    ("Less", 2..=2, comparison!(less, <)),
    ("LessOrEqual", 2..=2, comparison!(less_equal, <=)),
    ("Max", 1..=MANY, |_| single(|call| combine(call, |a, b| a.maximum(b), ints(i64::max), None))),
    ("Min", 1..=MANY, |_| single(|call| combine(call, |a, b| a.minimum(b), ints(i64::min), None))),
    ("Sum", 1..=MANY, |_| single(sum)),
    ("Mean", 1..=MANY, |_| plain(|call| sum(call)?.tensor()? / call.inputs.len() as f32)),
    ("Where", 3..=3, |_| single(select)),
    ("Clip", 1..=3, clip),
];

type Unary = fn(&Tensor) -> Result<Tensor>;
type Binary = fn(&Tensor, &Tensor) -> Result<Tensor>;

const NONE: Arithmetic = Arithmetic { ints: None, floats: None };

fn numbers(ints: fn(i64, i64) -> i64, floats: fn(f32, f32) -> f32) -> Arithmetic {
    Arithmetic { ints: Some(ints), floats: Some(floats) }
}

fn ints(function: fn(i64, i64) -> i64) -> Arithmetic {
    Arithmetic { ints: Some(function), ..NONE }
}

fn floats(function: fn(f32, f32) -> f32) -> Arithmetic {
    Arithmetic { floats: Some(function), ..NONE }
}

pub fn mapped(function: Unary) -> Result<Operator> {
    unary(function, NONE, None)
}

/// `small` is given the operand twice.
fn unary(function: Unary, small: Arithmetic, piece: Option<Piece>) -> Result<Operator> {
    single(move |call| {
        let x = call.value(0)?;
        if let Some(result) = small.apply(x, x, x.dtype()) {
            return Ok(result);
        }
        rewrite::apply(call.pass, Value::typed(function(x.tensor()?)?, x.dtype())?, |_| rewrite::unary(piece?, x))
    })
}

pub fn check_same_type(a: &Value, b: &Value) -> Result<()> {
    ensure!(a.dtype() == b.dtype(), "{a:?} and {b:?} must have the same type");
    Ok(())
}

/// Folds all inputs. The result has their type, unless another is given.
fn combine(call: &Call, function: Binary, small: Arithmetic, dtype: Option<DType>) -> Result<Value> {
    (1..call.inputs.len()).try_fold(call.value(0)?.clone(), |a, index| {
        let (b, dtype) = (call.value(index)?, dtype.unwrap_or(a.dtype()));
        check_same_type(&a, b)?;
        small.apply(&a, b, dtype).map_or_else(|| Value::typed(function(a.tensor()?, b.tensor()?)?, dtype), Ok)
    })
}

fn binary(function: Binary, small: Arithmetic, piece: Option<Piece>) -> Result<Operator> {
    single(move |call| {
        let (a, b, result) = (call.value(0)?, call.value(1)?, combine(call, function, small, None)?);
        rewrite::apply(call.pass, result, |result| rewrite::binary(piece?, a, b, result))
    })
}

fn sum(call: &Call) -> Result<Value> {
    combine(call, |a, b| a + b, NONE, None)
}

fn quotient(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    if a.dtype().is_real() { a / b } else { a.trunc_div(b) }
}

fn whole_quotient(a: i64, b: i64) -> i64 {
    if b == 0 { 0 } else { a.wrapping_div(b) }
}

fn modulo(node: &mut Setup) -> Result<Operator> {
    if node.flag("fmod", false)? {
        return binary(|a, b| a.fmod(b), ints(|a, b| a.checked_rem(b).unwrap_or(0)), None);
    }
    let floored = |a: i64, b: i64| match a.checked_rem(b).unwrap_or(0) {
        rest if rest != 0 && (rest < 0) != (b < 0) => rest + b,
        rest => rest,
    };
    binary(|a, b| a.remainder(b), ints(floored), None)
}

fn power(_: &mut Setup) -> Result<Operator> {
    single(|call| {
        let (base, exponent) = (call.value(0)?, call.value(1)?);
        // A plain number lets the usual powers take their fast ways.
        let number = exponent.known_number().filter(|_| exponent.axes() <= base.axes());
        let result = match number {
            Some(number) if base.dtype().is_real() => base.tensor()?.pow(number),
            Some(number) if (0.0..64.0).contains(&number) && number.fract() == 0.0 => base.tensor()?.pow(number as i32),
            _ => base.tensor()?.pow(exponent.tensor()?),
        };
        let result = Value::typed(result?, base.dtype())?;
        rewrite::apply(call.pass, result, |result| rewrite::binary(Piece::Pow, base, exponent, result))
    })
}

fn shift(node: &mut Setup) -> Result<Operator> {
    match &*required("direction", node.text("direction")?)? {
        "LEFT" => binary(|a, b| a.shift_left(b), NONE, None),
        "RIGHT" => binary(|a, b| a.shift_right(b), NONE, None),
        other => bail!(BadFile: "there is no direction {other:?}"),
    }
}

fn is_inf(node: &mut Setup) -> Result<Operator> {
    let detects = [node.flag("detect_negative", true)?, node.flag("detect_positive", true)?];
    single(move |call| {
        let x = call.tensor(0)?;
        let found = match detects {
            [true, true] => x.is_inf(),
            [true, false] => x.equal(f32::NEG_INFINITY),
            [false, true] => x.equal(f32::INFINITY),
            [false, false] => Tensor::full(x.shape(), false),
        };
        Ok(found?.into())
    })
}

fn is_nan(_: &mut Setup) -> Result<Operator> {
    single(|call| {
        let x = call.value(0)?;
        rewrite::apply(call.pass, x.tensor()?.is_nan()?.into(), |_| rewrite::unary(Piece::IsNan, x))
    })
}

fn select(call: &Call) -> Result<Value> {
    let (condition, chosen, otherwise) = (call.value(0)?, call.value(1)?, call.value(2)?);
    check_same_type(chosen, otherwise)?;
    if let Some(result) = small::select(condition, chosen, otherwise) {
        return Ok(result);
    }
    let result = Value::typed(condition.tensor()?.select(chosen.tensor()?, otherwise.tensor()?)?, chosen.dtype())?;
    rewrite::apply(call.pass, result, |result| rewrite::attention::select(condition, chosen, otherwise, result))
}

fn clip(node: &mut Setup) -> Result<Operator> {
    let fixed = if node.opset < 11 { [node.float("min", f32::MIN)?, node.float("max", f32::MAX)?] } else { UNBOUNDED };
    plain(move |call| {
        let x = call.tensor(0)?;
        let known = |side: usize| call.maybe(1 + side).map_or(Some(fixed[side]), Value::known_number);
        if let (Some(least), Some(most), true) = (known(0), known(1), x.dtype().is_real())
            && least <= most
        {
            return x.clip(least, most);
        }
        let raised = call.maybe_tensor(1)?.map_or(Ok(x.clone()), |least| x.maximum(least))?;
        match call.maybe_tensor(2)? {
            Some(most) => raised.minimum(most),
            None if fixed != UNBOUNDED => raised.maximum(fixed[0])?.minimum(fixed[1]),
            None => Ok(raised),
        }
    })
}

const UNBOUNDED: [f32; 2] = [f32::NEG_INFINITY, f32::INFINITY];
