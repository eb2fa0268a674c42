//! Functions of each element, conversions and reductions.

use super::place::{Place, Tail};
use super::{Job, Lowered, Lowering};
use crate::array::checks::Quantize;
use crate::array::formula::{Formula, MAX_STEPS, Pointwise, Step};
use crate::array::reduce::Reduce;
use crate::array::{DType, Geometry, Scalar};
use crate::error::Result;
use crate::layers::{Binary, Reduction, Unary, ggml_unary};
use crate::lazy::op::Op;
use crate::ops::Placement::New;
use crate::ops::glu::{Glu, glu};
use crate::ops::{binary, copy, reduce, unary};
use crate::tensor::{self, GluOp, MAX_SRC, TensorRef, UnaryOp};

/// What one operation may add to an expression besides the expression that it takes in: two steps for each of three
/// sources, and two of its own.
const SPARE_STEPS: usize = 8;
const SPARE_PLACES: usize = 2;
/// A larger view whose neighbours lie on other cache lines is transposed before it is read.
const FEWEST_TRANSPOSED: usize = 4096;

/// A formula that has no node yet. Its places have its shape.
#[derive(Clone)]
pub struct Expression {
    steps: Vec<(Step, bool)>,
    places: Vec<Place>,
    dtype: DType,
    shape: Vec<usize>,
}

impl Expression {
    fn new(dtype: DType, shape: &[usize]) -> Self {
        Self { steps: Vec::new(), places: Vec::new(), dtype, shape: shape.to_vec() }
    }

    fn push(&mut self, step: Step, is_integer: bool) -> usize {
        self.steps.push((step, is_integer));
        self.steps.len() - 1
    }

    fn append(&mut self, other: Self) {
        let (step, place) = (self.steps.len(), self.places.len());
        let shifted = |own| match own {
            Step::Load(operand) => Step::Load(place + operand),
            Step::Constant(_) => own,
            Step::Unary(function, x) => Step::Unary(function, step + x),
            Step::Slope(function, x) => Step::Slope(function, step + x),
            Step::Binary(function, a, b) => Step::Binary(function, step + a, step + b),
            Step::Select(condition, a, b) => Step::Select(step + condition, step + a, step + b),
            Step::Convert(dtype, x) => Step::Convert(dtype, step + x),
        };
        self.steps.extend(other.steps.into_iter().map(|(own, is_integer)| (shifted(own), is_integer)));
        self.places.extend(other.places.iter().map(|own| own.with(own.geometry.broadcast(&self.shape))));
    }

    /// `None` if some place would have to be copied.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let places =
            self.places.iter().map(|place| Some(place.with(place.geometry.reshaped(shape)?))).collect::<Option<_>>()?;
        Some(Self { steps: self.steps.clone(), places, dtype: self.dtype, shape: shape.to_vec() })
    }

    /// The place, if the expression does nothing but convert its integers.
    pub fn converted_integers(&self) -> Option<&Place> {
        matches!(self.steps[..], [(Step::Load(0), true), (Step::Convert(..), true)]).then(|| &self.places[0])
    }

    fn formula(&self) -> Formula {
        Formula {
            steps: self.steps.clone(),
            operands: self.places.iter().map(|place| place.operand().merged()).collect(),
        }
    }
}

impl Lowered {
    pub(super) fn dtype(&self) -> DType {
        match self {
            Self::Place(Place { dtype, .. }) | Self::Expression(Expression { dtype, .. }) => *dtype,
            Self::Product(_) => DType::F32,
        }
    }

    pub(super) fn shape(&self) -> Vec<usize> {
        match self {
            Self::Place(place) => place.shape(),
            Self::Expression(expression) => expression.shape.clone(),
            Self::Product(product) => product.shape.clone(),
        }
    }

    /// Whether it has the whole `shape`, and a node in this role could be fused into the kernel that made it.
    fn takes(&self, role: Tail, shape: &[usize]) -> bool {
        matches!(self, Self::Place(place) if place.tail.is_some_and(|next| next <= role) && place.shape() == shape)
    }
}

impl Lowering {
    /// Gives an expression its node.
    pub(super) fn stored(&mut self, source: Lowered) -> Result<Place> {
        let mut expression = match source {
            Lowered::Place(place) => return Ok(place),
            Lowered::Product(product) => return self.stored_product(product),
            Lowered::Expression(expression) => expression,
        };
        // Storing rounds in the same way.
        let last = expression.steps.len() - 1;
        if let [.., (_, false), (Step::Convert(dtype, source), false)] = expression.steps[..]
            && (dtype, source + 1) == (expression.dtype, last)
        {
            expression.steps.pop();
        }
        let Expression { places, dtype, shape, .. } = &expression;
        self.own(Pointwise { formula: expression.formula(), dtype: *dtype }, places, *dtype, shape)
    }

    /// The source as F32, with any strides.
    pub(super) fn floats(&mut self, source: Lowered) -> Result<Place> {
        if source.dtype() == DType::F32 || source.dtype().is_quantized() {
            return self.readable(source);
        }
        let shape = source.shape();
        if shape.contains(&0) {
            return self.empty(DType::F32, &shape);
        }
        let converted =
            self.cast(Job { dtype: DType::F32, shape: &shape, sources: vec![source], may_overwrite: false })?;
        self.stored(converted)
    }

    /// Adds the steps that give a source's values, broadcast, and returns the last.
    fn include(&mut self, expression: &mut Expression, source: Lowered, as_integers: bool) -> Result<usize> {
        match source {
            Lowered::Expression(other)
                if other.shape.iter().product::<usize>() == expression.shape.iter().product::<usize>()
                    && expression.steps.len() + other.steps.len() + SPARE_STEPS <= MAX_STEPS
                    && expression.places.len() + other.places.len() + SPARE_PLACES <= MAX_SRC =>
            {
                expression.append(other);
            }
            Lowered::Place(Place { scalar: Some(scalar), .. }) => {
                let value = match (scalar, as_integers) {
                    (Scalar::Integer(value), false) => Scalar::Float(value as f32),
                    (Scalar::Float(value), true) => Scalar::Integer(value as i64),
                    _ => scalar,
                };
                expression.push(Step::Constant(value), as_integers);
            }
            source => {
                let mut place = self.readable(source)?;
                let own = place.unbroadcast();
                if own.geometry.elements() >= FEWEST_TRANSPOSED && own.geometry.merged().inner().step >= 16 {
                    place = self.copy(&own)?;
                }
                expression.places.push(place.with(place.geometry.broadcast(&expression.shape)));
                expression.push(Step::Load(expression.places.len() - 1), as_integers);
            }
        }
        let last = expression.steps.len() - 1;
        Ok(match expression.steps[last].1 == as_integers {
            true => last,
            false => {
                expression.push(Step::Convert(if as_integers { DType::I64 } else { DType::F32 }, last), as_integers)
            }
        })
    }

    pub(super) fn cast(&mut self, Job { dtype, shape, mut sources, .. }: Job) -> Result<Lowered> {
        let source = sources.swap_remove(0);
        let from = source.dtype();
        if dtype.is_quantized() {
            let floats = self.floats(source)?;
            let floats = self.whole(Lowered::Place(floats))?;
            return self.own(Quantize(dtype.stored()), &[floats], dtype, shape).map(Lowered::Place);
        }
        if let Lowered::Place(place) = &source {
            if from == dtype {
                return self.copy(place).map(Lowered::Place);
            }
            if !self.devices.is_empty() && [from, dtype].iter().all(|each| each.stored().is_float()) {
                let flat = self.contiguous_as(place, &[shape.iter().product()])?;
                return Ok(Lowered::Place(self.result(copy::cast(&self.ctx, flat, dtype.stored())?, shape)));
            }
        }
        let is_exact = if dtype == DType::F64 {
            from.is_integer()
        } else {
            dtype.is_integer() && (!from.is_real() || from == DType::F64)
        };
        let mut expression = Expression::new(dtype, shape);
        let value = self.include(&mut expression, source, is_exact)?;
        if [DType::F64, DType::F8_E4M3, DType::F8_E5M2].contains(&dtype) {
            return self.stored(Lowered::Expression(expression)).map(Lowered::Place);
        }
        if dtype != DType::F32 {
            expression.push(Step::Convert(dtype, value), dtype.is_integer());
        }
        Ok(Lowered::Expression(expression))
    }

    pub(super) fn pointwise(&mut self, op: &Op, mut job: Job) -> Result<Lowered> {
        if let Some(product) = self.extended_product(op, &job)? {
            return Ok(Lowered::Product(product));
        }
        if let Some(place) = self.as_gate(op, &job)? {
            return Ok(Lowered::Place(place));
        }
        if let Some(place) = self.as_ggml_node(op, &mut job)? {
            return Ok(Lowered::Place(place));
        }
        let (mut expression, is_integer) = (Expression::new(job.dtype, job.shape), job.dtype.is_integer());
        let mut values = Vec::new();
        for (index, source) in job.sources.into_iter().enumerate() {
            let as_integers = match op {
                Op::Binary(function) if function.compares() => source.dtype().is_integer(),
                Op::Select if index == 0 => false,
                _ => is_integer,
            };
            values.push(self.include(&mut expression, source, as_integers)?);
        }
        let step = match *op {
            Op::Unary(function) => Step::Unary(function, values[0]),
            Op::Slope(function) => Step::Slope(function, values[0]),
            Op::Binary(function) => Step::Binary(function, values[0], values[1]),
            Op::Clip([least, most]) => {
                let [least, most] =
                    [least, most].map(|bound| expression.push(Step::Constant(Scalar::Float(bound)), false));
                Step::Binary(
                    Binary::Maximum,
                    least,
                    expression.push(Step::Binary(Binary::Minimum, most, values[0]), false),
                )
            }
            _ => Step::Select(values[0], values[1], values[2]),
        };
        let result = expression.push(step, is_integer);
        if is_integer && job.dtype != DType::I64 && !matches!(op, Op::Select) {
            expression.push(Step::Convert(job.dtype, result), true);
        }
        Ok(Lowered::Expression(expression))
    }

    /// `silu(product) * product` as ggml's SwiGLU, which the planner computes in one pass with both products.
    fn as_gate(&mut self, op: &Op, job: &Job) -> Result<Option<Place>> {
        let (Op::Binary(Binary::Mul), [Lowered::Place(a), Lowered::Place(b)]) = (op, &job.sources[..]) else {
            return Ok(None);
        };
        let is_product = |node: &TensorRef| node.op() == tensor::Op::MulMat;
        let gate_of = |node: TensorRef| {
            node.src(0)
                .filter(|_| node.op() == tensor::Op::Unary && UnaryOp::of(node).ok() == Some(UnaryOp::Silu))
                .filter(is_product)
        };
        let are_whole =
            [a, b].iter().all(|each| each.is_whole() && each.shape() == job.shape) && a.base.shape() == b.base.shape();
        let mut pairs = [(a.base, b.base), (b.base, a.base)].into_iter().filter(|(_, up)| are_whole && is_product(up));
        let Some((gate, up)) = pairs.find_map(|(activated, up)| Some((gate_of(activated)?, up))) else {
            return Ok(None);
        };
        Ok(Some(self.result(glu(&self.ctx, gate, Some(up), Glu::new(GluOp::Swiglu, false))?, job.shape)))
    }

    /// ggml's op, where a plugin may take it or the planner fuse it into the kernel before. It gives a formula's bits.
    fn as_ggml_node(&mut self, op: &Op, Job { dtype, shape, sources, .. }: &mut Job) -> Result<Option<Place>> {
        let (shape, has_devices) = (*shape, !self.devices.is_empty());
        let role = match op {
            Op::Binary(Binary::Mul) => Some(Tail::Scale),
            Op::Binary(Binary::Add) => Some(Tail::SecondAddend),
            Op::Unary(Unary::Relu | Unary::Silu | Unary::Gelu | Unary::GeluTanh | Unary::Sigmoid | Unary::Tanh) => {
                Some(Tail::Activation)
            }
            Op::Clip(_) => Some(Tail::Activation),
            Op::Binary(Binary::Sub | Binary::Div) | Op::Unary(_) if has_devices => None,
            _ => return Ok(None),
        };
        // Of two kernels, the later one takes the other's result as its term.
        let head = role.and_then(|role| sources.iter().rposition(|source| source.takes(role, shape)));
        let first = head.or_else(|| {
            sources.iter().take(1 + usize::from(role.is_some())).position(|each| has_devices && each.shape() == shape)
        });
        let Some(first) = first.filter(|_| *dtype == DType::F32 && sources.iter().all(|each| each.dtype().is_real()))
        else {
            return Ok(None);
        };
        sources.swap(0, first);
        let mut places = Vec::new();
        for source in sources.iter_mut() {
            places.push(self.floats(source.clone())?);
            *source = Lowered::Place(places[places.len() - 1].clone());
        }
        let Op::Binary(function) = op else {
            let a = match places[0].is_whole() {
                true => places[0].base,
                false => self.contiguous_as(&places[0], &[shape.iter().product()])?,
            };
            let node = match *op {
                Op::Unary(function) => ggml_unary(&self.ctx, function, a),
                Op::Clip([least, most]) => Some(unary::clamp(&self.ctx, a, least, most, New)),
                _ => None,
            };
            return Ok(node.transpose()?.map(|node| self.result(node, shape)));
        };
        let [whole, term] =
            Geometry::merged_together([&Geometry::contiguous(shape), &places[1].geometry.broadcast(shape)]);
        if whole.axes.len() > 4 {
            return Ok(None);
        }
        let (a, b) =
            (self.contiguous_as(&places[0], &whole.shape())?, self.tensor(&places[1].with(term).unbroadcast())?);
        // So that nothing is computed between the kernel and its tail.
        self.roots.extend(head.map(|_| b));
        let (build, tail): (fn(_, _, _, _) -> _, _) = match function {
            Binary::Mul => (binary::mul, Tail::FirstAddend),
            Binary::Add if places[0].tail < Some(Tail::SecondAddend) => (binary::add, Tail::SecondAddend),
            Binary::Add => (binary::add, Tail::Activation),
            Binary::Sub => (binary::sub, Tail::Activation),
            _ => (binary::div, Tail::Activation),
        };
        Ok(Some(Place { tail: head.map(|_| tail), ..self.result(build(&self.ctx, a, b, New)?, shape) }))
    }

    pub(super) fn reduce(&mut self, reduction: Reduction, is_reduced: &[bool], mut job: Job) -> Result<Place> {
        let source = job.sources.swap_remove(0);
        let (shape, as_integers) =
            (source.shape(), source.dtype().is_integer() && reduction != Reduction::Mean || job.dtype == DType::I64);
        let count = |axes: &[usize]| axes.iter().map(|&axis| shape[axis]).product::<usize>();
        let (reduced, mut outer): (Vec<_>, Vec<_>) = (0..shape.len()).partition(|&axis| is_reduced[axis]);
        let first_inner = outer.partition_point(|axis| reduced.last().is_none_or(|last| axis < last));
        // A few results that lie side by side would make pieces that are too short.
        let inner = outer.split_off(if count(&outer[first_inner..]) < 8 { outer.len() } else { first_inner });
        let (order, sizes) = ([&outer[..], &reduced, &inner].concat(), [count(&outer), count(&reduced), count(&inner)]);
        let is_plain_sum =
            matches!(reduction, Reduction::Sum | Reduction::Mean) && !as_integers && order.is_sorted() && sizes[2] == 1;
        if is_plain_sum && !self.devices.is_empty() && sizes[1] > 0 {
            let floats = self.floats(source)?;
            let (rows, build) = (
                self.contiguous_as(&floats, &sizes[..2])?,
                if reduction == Reduction::Sum { reduce::sum_rows } else { reduce::mean },
            );
            return Ok(self.result(build(&self.ctx, rows)?, job.shape));
        }
        let mut expression = Expression::new(job.dtype, &shape);
        self.include(&mut expression, source, as_integers)?;
        expression.places.iter_mut().for_each(|place| place.geometry = place.geometry.picked(order.iter().copied()));
        let kernel = Reduce { formula: expression.formula(), reduction, shape: sizes, dtype: job.dtype };
        self.own(kernel, &expression.places, job.dtype, job.shape)
    }
}
