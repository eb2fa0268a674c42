//! Reductions over any dimensions.

use super::{EXACT_IN_F32, Reduction, Unary, unary};
use crate::dtype::Type;
use crate::error::Result;
use crate::ops::Placement::New;
use crate::ops::binary::sub;
use crate::ops::formula::{Formula, shaped};
use crate::ops::pool::{Pooling, pool_2d};
use crate::ops::reduce::{argmax, mean, sum_rows};
use crate::ops::slice::{Range, slice};
use crate::ops::{legal, view};
use crate::tensor::{Context, Shape, TensorRef};

/// Reduces the dimensions that `is_reduced` marks to a length of 1.
pub fn reduce(ctx: &Context, reduction: Reduction, a: TensorRef, is_reduced: [bool; 4]) -> Result<TensorRef> {
    let shape = a.shape();
    let kept: Shape = std::array::from_fn(|dim| if is_reduced[dim] { 1 } else { shape[dim] });
    let len: usize = (0..4).filter(|&dim| is_reduced[dim]).map(|dim| shape[dim]).product();
    if !matches!(reduction, Reduction::Sum | Reduction::Mean | Reduction::Var) {
        ensure!(len > 0, "there are no elements to choose from");
    }

    // The reduced dimensions come first, and become the rows of a matrix.
    let mut order = [0, 1, 2, 3];
    order.sort_by_key(|&dim| !is_reduced[dim]);
    let mut places = [0; 4];
    (0..).zip(order).for_each(|(place, dim)| places[dim] = place);
    let moved =
        if order.is_sorted() { Formula(ctx).floats(a)? } else { view::permute(ctx, Formula(ctx).floats(a)?, places)? };
    let rows = shaped(ctx, legal::contiguous(ctx, moved)?, [len, kept.iter().product(), 1, 1])?;

    let negated = |a| unary(ctx, Unary::Neg, a);
    let reduced = match reduction {
        Reduction::Sum => sum_rows(ctx, rows)?,
        Reduction::Mean => mean(ctx, rows)?,
        Reduction::Var => mean(ctx, unary(ctx, Unary::Square, sub(ctx, rows, mean(ctx, rows)?, New)?)?)?,
        Reduction::Max => row_maxima(ctx, rows)?,
        Reduction::Min => negated(row_maxima(ctx, negated(rows)?)?)?,
        Reduction::Argmax => first_maxima(ctx, rows)?,
        Reduction::Argmin => first_maxima(ctx, negated(rows)?)?,
        Reduction::Prod => bail!(Unsupported: "only arrays have a product of many elements"),
    };
    shaped(ctx, reduced, kept)
}

fn row_maxima(ctx: &Context, rows: TensorRef) -> Result<TensorRef> {
    // Pooling refuses a matrix without rows.
    if rows.is_empty() {
        return sum_rows(ctx, rows);
    }
    let len = i32::try_from(rows.shape()[0]).map_err(|_| error!(Unsupported: "a maximum takes below 2^31 elements"))?;
    pool_2d(ctx, rows, Pooling::Max, [len, 1], [len, 1], [0.0; 2])
}

/// The op finds the last of equal maxima, so it is given the rows backwards.
fn first_maxima(ctx: &Context, rows: TensorRef) -> Result<TensorRef> {
    let len = rows.shape()[0];
    ensure!(len <= EXACT_IN_F32, Unsupported: "a position is found among at most 2^24 elements, not {len}");
    let from_the_end = argmax(ctx, slice(ctx, rows, &[Range { step: -1, ..Range::ALL }])?)?;
    Formula(ctx).converted(Formula(ctx).affine(Formula(ctx).floats(from_the_end)?, -1.0, (len - 1) as f32)?, Type::I32)
}
