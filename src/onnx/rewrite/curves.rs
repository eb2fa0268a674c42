//! GELU and SiLU. A function of one tensor is followed as a formula, so the order of its pieces does not matter.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::{Finding, Form, Piece};
use crate::lazy::{DType, Tensor};
use crate::onnx::value::Value;

/// The coefficients, from the constant to the cube's.
type Cubic = [f32; 4];
const ONE: Cubic = [1.0, 0.0, 0.0, 0.0];
const IDENTITY: Cubic = [0.0, 1.0, 0.0, 0.0];

/// `offset + function(inner(x))`
#[derive(Clone, Copy)]
struct Gate {
    function: Piece,
    inner: Cubic,
    offset: f32,
}

/// `factor(x)`, times the gate if there is one.
#[derive(Clone)]
pub struct Curve {
    x: Value,
    factor: Cubic,
    gate: Option<Gate>,
}

fn product(a: Cubic, b: Cubic) -> Option<Cubic> {
    let mut product = [0.0; 4];
    for (i, j) in (0..4).flat_map(|i| (0..4).map(move |j| (i, j))).filter(|&(i, j)| a[i] != 0.0 && b[j] != 0.0) {
        *product.get_mut(i + j)? += a[i] * b[j];
    }
    Some(product)
}

impl Curve {
    fn identity(x: &Value) -> Self {
        let is_needed = matches!(x.form(), Some(Form::Centred(..) | Form::Repeated(_)));
        Self { x: if is_needed { x.clone() } else { x.bare() }, factor: IDENTITY, gate: None }
    }

    fn of(value: &Value) -> Self {
        if let Some(Form::Curve(curve)) = value.form() { curve.clone() } else { Self::identity(value) }
    }

    /// Both as functions of the same tensor.
    fn pair(a: &Value, b: &Value) -> Option<[Self; 2]> {
        let choices = |value| [Self::identity(value), Self::of(value)];
        choices(a).into_iter().find_map(|a| Some([choices(b).into_iter().find(|b| b.x.is(&a.x))?, a]))
    }

    fn plus(mut self, number: f32) -> Option<Self> {
        match (&mut self.gate, self.factor) {
            (None, _) => self.factor[0] += number,
            (Some(gate), [factor, 0.0, 0.0, 0.0]) if factor != 0.0 => gate.offset += number / factor,
            _ => return None,
        }
        Some(self)
    }

    fn times(self, other: Cubic, gate: Option<Gate>) -> Option<Self> {
        let factor = product(self.factor, other).filter(|_| self.gate.is_none() || gate.is_none())?;
        Some(Self { factor, gate: self.gate.or(gate), ..self })
    }

    fn finding(self) -> Option<Finding> {
        // Exporters write the constants with as few digits as their type has.
        let tolerance = if [DType::F32, DType::F64].contains(&self.x.dtype()) { 1e-6 } else { 1e-3 };
        let is_near = |a: Cubic, b: Cubic| a.iter().zip(b).all(|(a, b)| (a - b).abs() <= tolerance * b.abs());
        let (half, slope) = ([0.0, 0.5, 0.0, 0.0], FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
        let known: [(_, _, _, _, _, fn(&Tensor) -> _); 3] = [
            ("gelu", half, 1.0, Piece::Erf, [0.0, FRAC_1_SQRT_2, 0.0, 0.0], Tensor::gelu),
            ("gelu", half, 1.0, Piece::Tanh, [0.0, slope, 0.0, slope * 0.044715], Tensor::gelu_tanh),
            ("silu", IDENTITY, 0.0, Piece::Sigmoid, IDENTITY, Tensor::silu),
        ];
        for (name, factor, offset, function, inner, fused) in known {
            let has_gate =
                |gate: Gate| gate.function == function && gate.offset == offset && is_near(gate.inner, inner);
            if self.factor == factor && self.gate.is_some_and(has_gate) {
                return Some(Finding::Fused(name, fused(self.x.tensor().ok()?)));
            }
        }
        Some(Finding::Form(Form::Curve(self)))
    }
}

/// The value as a number times another.
pub fn unscaled(value: &Value) -> (f32, &Value) {
    match value.form() {
        Some(Form::Curve(Curve { x, factor: [0.0, scale, 0.0, 0.0], gate: None })) => (*scale, x),
        _ => (1.0, value),
    }
}

/// What the value is the square of.
pub fn root(value: &Value) -> Option<&Value> {
    match value.form()? {
        Form::Curve(Curve { x, factor: [0.0, 0.0, 1.0, 0.0], gate: None }) => Some(x),
        _ => None,
    }
}

pub fn gated(function: Piece, x: &Value) -> Option<Finding> {
    let inner = Some(Curve::of(x)).filter(|curve| curve.gate.is_none()).unwrap_or_else(|| Curve::identity(x));
    let gate = Gate { function, inner: inner.factor, offset: 0.0 };
    Curve { x: inner.x, factor: ONE, gate: Some(gate) }.finding()
}

pub fn binary(piece: Piece, a: &Value, b: &Value, result: &Value) -> Option<Finding> {
    let constant = |number: f32| [number, 0.0, 0.0, 0.0];
    let curve = match (piece, a.known_number(), b.known_number()) {
        (Piece::Add, None, Some(number)) => Curve::of(a).plus(number),
        (Piece::Add, Some(number), None) => Curve::of(b).plus(number),
        (Piece::Mul, None, Some(number)) => Curve::of(a).times(constant(number), None),
        (Piece::Mul, Some(number), None) => Curve::of(b).times(constant(number), None),
        (Piece::Div, None, Some(number)) => Curve::of(a).times(constant(number.recip()), None),
        (Piece::Pow, None, Some(2.0)) => Curve::identity(a).times(IDENTITY, None),
        (Piece::Pow, None, Some(3.0)) => Curve::identity(a).times([0.0, 0.0, 1.0, 0.0], None),
        (Piece::Mul, None, None) => Curve::pair(a, b).and_then(|[a, b]| a.times(b.factor, b.gate)),
        (Piece::Add, None, None) => Curve::pair(a, b)
            .filter(|pair| pair.iter().all(|curve| curve.gate.is_none()))
            .map(|[a, b]| Curve { factor: std::array::from_fn(|power| a.factor[power] + b.factor[power]), ..a }),
        _ => None,
    };
    curve.filter(|curve| curve.x.shape() == result.shape())?.finding()
}
