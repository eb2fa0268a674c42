//! The steps that gradient rules and layers are written in. Each makes new nodes, in the type of its first operand.

use super::Placement::New;
use super::composed::plain;
use super::copy::cast;
use super::view::{permute, reshape};
use super::{binary, generate, index, legal, reduce, repeat, unary};
use crate::dtype::Type;
use crate::error::Result;
use crate::tensor::{Context, Shape, TensorRef, UnaryOp};

#[derive(Clone, Copy)]
pub struct Formula<'a>(pub &'a Context);

impl Formula<'_> {
    /// `a` as F32, with any strides.
    pub fn floats(self, a: TensorRef) -> Result<TensorRef> {
        self.converted(a, Type::F32)
    }

    /// `a`, cast unless it has the type already.
    pub fn converted(self, a: TensorRef, dtype: Type) -> Result<TensorRef> {
        if a.dtype() == dtype { Ok(a) } else { cast(self.0, a, dtype) }
    }

    pub fn add(self, a: TensorRef, b: TensorRef) -> Result<TensorRef> {
        binary::add(self.0, a, b, New)
    }

    pub fn sub(self, a: TensorRef, b: TensorRef) -> Result<TensorRef> {
        binary::sub(self.0, a, b, New)
    }

    pub fn mul(self, a: TensorRef, b: TensorRef) -> Result<TensorRef> {
        binary::mul(self.0, a, b, New)
    }

    pub fn div(self, a: TensorRef, b: TensorRef) -> Result<TensorRef> {
        binary::div(self.0, a, b, New)
    }

    pub fn scale(self, a: TensorRef, factor: f32) -> Result<TensorRef> {
        unary::scale(self.0, a, factor, New)
    }

    /// `a * factor + bias`
    pub fn affine(self, a: TensorRef, factor: f32, bias: f32) -> Result<TensorRef> {
        unary::scale_bias(self.0, a, factor, bias, New)
    }

    pub fn clamp(self, a: TensorRef, min: f32, max: f32) -> Result<TensorRef> {
        unary::clamp(self.0, a, min, max, New)
    }

    pub fn apply(self, function: UnaryOp, a: TensorRef) -> Result<TensorRef> {
        unary::unary(self.0, a, function, New)
    }

    /// 1 where the operands are equal, else 0.
    pub fn equal(self, a: TensorRef, b: TensorRef) -> Result<TensorRef> {
        self.affine(self.apply(UnaryOp::Step, self.apply(UnaryOp::Abs, self.sub(a, b)?)?)?, -1.0, 1.0)
    }

    /// The dot product of each pair of rows.
    pub fn dots(self, a: TensorRef, b: TensorRef) -> Result<TensorRef> {
        reduce::sum_rows(self.0, self.mul(a, b)?)
    }

    /// Undoes a broadcast from `shape`.
    pub fn summed_to(self, a: TensorRef, shape: Shape) -> Result<TensorRef> {
        if a.shape() == shape { Ok(a) } else { repeat::repeat_back(self.0, a, shape) }
    }

    pub fn repeated_to(self, a: TensorRef, shape: Shape) -> Result<TensorRef> {
        if a.shape() == shape { Ok(a) } else { repeat::repeat(self.0, a, shape) }
    }

    /// Contiguous F32 zeros in the shape of `a`, whatever it holds.
    pub fn zeros_like(self, a: TensorRef) -> Result<TensorRef> {
        match a.dtype() == Type::F32 && a.layout().is_contiguous() {
            true => generate::fill(self.0, a, 0.0, New),
            false => generate::zeros(self.0, Type::F32, a.shape()),
        }
    }

    /// `0..count` along dimension `dim`.
    pub fn numbers_along(self, dim: usize, count: usize) -> Result<TensorRef> {
        reshape(
            self.0,
            generate::numbers(self.0, count)?,
            std::array::from_fn(|own| if own == dim { count } else { 1 }),
        )
    }

    /// A matrix of `count` rows, in which each row of `rows` is added to the one that its position names. Positions
    /// are I32, or F32 if the graph has calculated them.
    pub fn scattered(self, rows: TensorRef, positions: TensorRef, count: usize) -> Result<TensorRef> {
        let (ctx, len, listed) = (self.0, rows.shape()[0], positions.elements());
        let positions = match positions.dtype() {
            Type::I32 => legal::contiguous(ctx, positions)?,
            _ => generate::check_countable(count).and_then(|()| cast(ctx, positions, Type::I32))?,
        };
        let rows = shaped(ctx, plain(ctx, rows)?, [len, listed, 1, 1])?;
        index::sum_rows_at(ctx, rows, shaped(ctx, positions, [listed, 1, 1, 1])?, [len, count, 1, 1])
    }
}

/// [`reshape`] that adds no node where the shape is right already.
pub fn shaped(ctx: &Context, a: TensorRef, shape: Shape) -> Result<TensorRef> {
    if a.shape() == shape { Ok(a) } else { reshape(ctx, a, shape) }
}

/// Lets `change` replace a contiguous matrix that has a row for each index of dimension `dim` of `a`. It may change
/// the number of rows.
pub fn along(
    ctx: &Context,
    a: TensorRef,
    dim: usize,
    change: impl FnOnce(TensorRef) -> Result<TensorRef>,
) -> Result<TensorRef> {
    let mut axes = [0, 1, 2, 3];
    axes.swap(dim, a.layout().n_dims().max(dim + 1) - 1);
    let swapped = |a| if axes.is_sorted() { Ok(a) } else { permute(ctx, a, axes) };
    let (last, moved) = (axes[dim] as usize, legal::contiguous(ctx, swapped(a)?)?);
    let mut shape = moved.shape();
    let matrix = change(shaped(ctx, moved, [shape[..last].iter().product(), shape[last], 1, 1])?)?;
    shape[last] = matrix.shape()[1];
    swapped(shaped(ctx, matrix, shape)?)
}
