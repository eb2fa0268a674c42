//! One random instance of a case.

use std::cell::{Cell, RefCell};
use std::ops::{Range, RangeBounds};

use fastrand::Rng;
use ggml::dtype::Type;
use ggml::error::Result;
use ggml::kernel::{Exec, Node, RawView, View, ViewMut};
use ggml::ops::{Placement, view};
use ggml::tensor::{Context, Layout, Number, Shape, TensorRef};

use super::{Array, Values, all_indices, with};

/// Elements of a large shape: enough for the cheapest op to fork three ways.
const LARGE: usize = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Small,
    /// Large enough for kernels to fork.
    Large,
    /// Small and never in place, with operands that start at any byte and repeat by a stride of zero.
    Odd,
    /// Small, and of float types.
    Gradient,
}

/// The source of a case's random choices and operands.
pub struct Draw<'a> {
    pub ctx: &'a Context,
    pub(super) purpose: Purpose,
    pub(super) values: RefCell<Values>,
    pub(super) constants: RefCell<Vec<TensorRef>>,
    pub(super) in_place: Cell<bool>,
    /// Whether operands are all contiguous F32, so that fast paths get their turn.
    plain: bool,
    seed: u64,
    random: RefCell<Rng>,
}

impl<'a> Draw<'a> {
    pub(super) fn new(ctx: &'a Context, purpose: Purpose, seed: u64) -> Self {
        let (plain, random) = (seed.is_multiple_of(4), Rng::with_seed(seed).fork().into());
        Self {
            ctx,
            purpose,
            values: RefCell::default(),
            constants: RefCell::default(),
            in_place: false.into(),
            plain,
            seed,
            random,
        }
    }

    pub fn int(&self, range: impl RangeBounds<usize>) -> usize {
        self.random.borrow_mut().usize(range)
    }

    pub fn real(&self, range: Range<f32>) -> f32 {
        range.start + (range.end - range.start) * self.random.borrow_mut().f32()
    }

    /// A value from -2 to 2 that every float type holds exactly.
    pub fn coarse(&self) -> f64 {
        self.int(..256) as f64 / 64.0 - 2.0
    }

    pub fn flip(&self) -> bool {
        self.random.borrow_mut().bool()
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.int(..choices.len())]
    }

    /// Each of the choices for one draw after another, so that none is left out.
    pub fn in_turn<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.seed as usize % choices.len()]
    }

    /// `0..len` in a random order.
    pub fn permutation(&self, len: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..len).collect();
        self.random.borrow_mut().shuffle(&mut order);
        order
    }

    /// Whether this draw should be enough work for the kernel to fork.
    pub fn is_large(&self) -> bool {
        self.purpose == Purpose::Large
    }

    /// A length from 1 to `small`, or in a large draw a little below `large`.
    pub fn size(&self, small: usize, large: usize) -> usize {
        if self.is_large() { self.int(large - large / 4..=large) } else { self.int(1..=small) }
    }

    /// Any shape: up to a few thousand elements, or in a large draw about [`LARGE`].
    pub fn shape(&self) -> Shape {
        let mut shape = [self.pick(&[1, 4, 20, 70]), 6, 3, 3].map(|most| self.int(1..=most));
        if self.is_large() {
            let dim = self.pick(&[0, 0, 1, 1, 2, 3]);
            shape[dim] = LARGE.div_ceil(with(shape, dim, 1).iter().product());
        }
        shape
    }

    /// A shape that repeats to `shape`.
    pub fn divisor(&self, shape: Shape) -> Shape {
        shape.map(|len| {
            let some = (1..=self.int(1..=len)).rfind(|&part| len.is_multiple_of(part)).unwrap();
            self.pick(&[1, some, len])
        })
    }

    /// If this says in place, the harness checks that the result lies on an operand.
    pub fn placement(&self) -> Placement {
        self.in_place
            .set(matches!(self.purpose, Purpose::Small | Purpose::Large | Purpose::Gradient) && self.int(..3) == 0);
        if self.in_place.get() { Placement::InPlace } else { Placement::New }
    }

    pub fn float_type(&self) -> Type {
        if self.plain { Type::F32 } else { self.pick(&[Type::F32, Type::F32, Type::F16, Type::BF16]) }
    }

    /// Any type that is not quantized, for ops that only move data.
    pub fn any_type(&self) -> Type {
        let floats = self.plain || self.purpose == Purpose::Gradient || self.flip();
        if floats { self.float_type() } else { self.pick(&[Type::I8, Type::I16, Type::I32, Type::I64, Type::F64]) }
    }

    /// An operand of any float type and any strides, with values from -2 to 2.
    pub fn float(&self, shape: Shape) -> TensorRef {
        self.float_in(shape, -2.0..2.0)
    }

    pub fn float_in(&self, shape: Shape, range: Range<f32>) -> TensorRef {
        self.adopt(self.any_or_odd_view(self.float_type(), shape).unwrap(), |_| self.real(range.clone()).into())
    }

    /// An operand of any strides. Floats run from -2 to 2, and integers over their type's range, up to 2^52.
    pub fn typed(&self, dtype: Type, shape: Shape) -> TensorRef {
        let scale = if dtype.is_integer() { 2f64.powi((8 * dtype.block_bytes() as i32 - 2).min(51)) } else { 1.0 };
        self.adopt(self.any_or_odd_view(dtype, shape).unwrap(), |_| {
            (self.random.borrow_mut().f64() * 4.0 - 2.0) * scale
        })
    }

    /// An I32 operand of any strides, with values below `bound`.
    pub fn indices(&self, shape: Shape, bound: usize) -> TensorRef {
        self.operand(Type::I32, shape, |_| self.int(..bound) as f64)
    }

    /// An operand of any strides. The reference sees its values as the type has rounded them.
    pub fn operand(&self, dtype: Type, shape: Shape, value: impl FnMut(Shape) -> f64) -> TensorRef {
        self.adopt(self.any_view(dtype, shape).unwrap(), value)
    }

    /// Makes an operand of a leaf or view that the case has laid out itself.
    pub fn adopt(&self, tensor: TensorRef, value: impl FnMut(Shape) -> f64) -> TensorRef {
        store(tensor, &Array::from_fn(tensor.shape(), value));
        self.values.borrow_mut().0.push((tensor, load(tensor)));
        tensor
    }

    /// Asks for no gradient of `operand`.
    pub fn constant(&self, operand: TensorRef) -> TensorRef {
        self.constants.borrow_mut().push(operand);
        operand
    }

    /// Ends a case: `node` must hold what `reference` makes of the operands' values.
    pub fn expect(&self, node: TensorRef, reference: impl Fn(&Values) -> Array + 'static) -> Result<Check> {
        Ok(Check { outputs: vec![(node, Box::new(reference))], tolerance: 1e-5 })
    }

    /// [`Self::expect`] with another tolerance than 1e-5. It is relative to the largest of 1, the element, and the
    /// result's root mean square, and comes on top of the rounding of F16 and BF16 nodes.
    pub fn expect_within(
        &self,
        tolerance: f64,
        node: TensorRef,
        reference: impl Fn(&Values) -> Array + 'static,
    ) -> Result<Check> {
        Ok(Check { tolerance, ..self.expect(node, reference)? })
    }

    /// For values without a pattern, which repeating would spoil.
    fn any_or_odd_view(&self, dtype: Type, shape: Shape) -> Result<TensorRef> {
        if self.purpose != Purpose::Odd {
            return self.any_view(dtype, shape);
        }
        let mut layout = Layout::packed(dtype, shape);
        let base = self.ctx.new_tensor(dtype, [layout.elements() + 4 * dtype.block_len(), 1, 1, 1])?;
        bytes_of(base).fill(0xff);
        if self.flip() {
            layout.strides[self.int(usize::from(dtype.is_quantized())..4)] = 0;
        }
        view::strided(self.ctx, base, layout, self.int(..4))
    }

    /// Contiguous, sliced, stepped, permuted or transposed. The memory around the elements is NaN, or -1.
    fn any_view(&self, dtype: Type, shape: Shape) -> Result<TensorRef> {
        let (first_movable, block) = (usize::from(dtype.is_quantized()), dtype.block_len());
        let (mut order, mut steps, mut margins) = ([0, 1, 2, 3], [1; 4], [[0; 4]; 2]);
        match if self.plain { 0 } else { self.int(..6) } {
            0 => (),
            1 | 2 => margins = margins.map(|_| [block, 1, 1, 1].map(|unit| unit * usize::from(self.int(..3) == 0))),
            3 => steps[self.int(first_movable..4)] = self.int(2..4),
            4 => self.random.borrow_mut().shuffle(&mut order[1..]),
            _ => order.swap(first_movable, self.pick(&[1, 1, 2, 3])),
        }
        let whole: Shape = std::array::from_fn(|dim| margins[0][dim] + shape[dim] * steps[dim] + margins[1][dim]);
        let base = self.ctx.new_tensor(dtype, order.map(|dim| whole[dim]))?;
        bytes_of(base).fill(0xff);
        if order != [0, 1, 2, 3] {
            return view::permute(self.ctx, base, order.map(|dim| dim as i32));
        }
        if whole == shape {
            return Ok(base);
        }
        let strides = std::array::from_fn(|dim| base.strides()[dim] * steps[dim]);
        let offset = base.layout().offset_of(with(margins[0], 0, margins[0][0] / block));
        view::strided(self.ctx, base, Layout { dtype, shape, strides }, offset)
    }
}

pub(super) type Reference = Box<dyn Fn(&Values) -> Array>;

/// What a case demands.
pub struct Check {
    /// The node comes first.
    pub(super) outputs: Vec<(TensorRef, Reference)>,
    pub(super) tolerance: f64,
}

impl Check {
    /// For an op that also changes an operand.
    pub fn and(mut self, operand: TensorRef, reference: impl Fn(&Values) -> Array + 'static) -> Result<Self> {
        self.outputs.push((operand, Box::new(reference)));
        Ok(self)
    }
}

/// A tensor's span, for immediate use.
pub fn bytes_of<'a>(tensor: TensorRef) -> &'a mut [u8] {
    if tensor.is_empty() {
        return &mut [];
    }
    // SAFETY: the tensor has data in its context, and nothing else uses it between computations.
    unsafe { std::slice::from_raw_parts_mut(tensor.data(), tensor.layout().span()) }
}

pub(super) fn store(tensor: TensorRef, array: &Array) {
    if tensor.dtype().is_quantized() {
        let exec = Exec::serial(true);
        // SAFETY: the tensor has data in its context, and nothing else uses it between computations.
        let (_, target) = unsafe { Node::new(&exec, tensor, RawView::of(tensor).unwrap(), 0) };
        return exec.copy(View::over(&array.data, array.shape), target).unwrap();
    }
    for (index, &value) in all_indices(array.shape).zip(&array.data) {
        tensor.set_element(index.map(|i| i as i64), Number::Float(value)).unwrap();
    }
}

pub fn load(tensor: TensorRef) -> Array {
    if tensor.dtype().is_quantized() {
        // SAFETY: as above.
        let (mut array, source) = (Array::zeros(tensor.shape()), unsafe { RawView::of(tensor).unwrap().readable() });
        Exec::serial(true).copy(source, ViewMut::over(&mut array.data, array.shape)).unwrap();
        return array;
    }
    Array::from_fn(tensor.shape(), |index| match tensor.element(index.map(|i| i as i64)).unwrap() {
        Number::Int(value) => value as f64,
        Number::Float(value) => value,
    })
}
