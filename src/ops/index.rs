//! Reading and writing rows by index.

use super::copy::{cast, cont};
use super::formula::{Formula, shaped};
use super::pad::zero_extended;
use super::view::strided;
use super::{Backward, Node, OpDef, Placement, generate, legal, node, node_like};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Exec, RowReader, ViewMut, row_index};
use crate::tensor::{Context, Layout, Op, Shape, TensorRef};

pub const GET_ROWS: OpDef =
    OpDef::new(c"GET_ROWS", c"get_rows(x)").run(run_get).reads_strips().constant_in(1).grad(get_grad);
pub const GET_ROWS_BACK: OpDef =
    OpDef::new(c"GET_ROWS_BACK", c"get_rows_back(x)").run(run_get_back).constant_in(1).grad(get_back_grad);
pub const SET_ROWS: OpDef = OpDef::new(c"SET_ROWS", c"set_rows(x)").run(run_set).constant_in(1).grad(set_grad);

/// The rows of each matrix of `a` that the matching row of `indices` names, as F32 if that holds them exactly.
pub fn get_rows(ctx: &Context, a: TensorRef, indices: TensorRef) -> Result<TensorRef> {
    let ([len, _, n2, n3], [count, ..]) = (a.shape(), legal::indices(indices)?.shape());
    ensure!(
        indices.shape() == [count, n2, n3, 1],
        "the indices {indices} need one row for each matrix of {a}: the shape [{count}, {n2}, {n3}]"
    );
    let dtype = if matches!(a.dtype(), Type::I32 | Type::I64 | Type::F64) { a.dtype() } else { Type::F32 };
    node(ctx, Op::GetRows, dtype, [len, count, n2, n3], [a, indices])
}

/// An F32 matrix shaped like `table`, in which each row of `a` is added to the row that `indices` names.
pub fn get_rows_back(ctx: &Context, a: TensorRef, indices: TensorRef, table: TensorRef) -> Result<TensorRef> {
    let ([len, rows, ..], count) = (a.shape(), legal::indices(indices)?.shape()[0]);
    ensure!(a.shape()[2..] == [1, 1] && table.shape()[2..] == [1, 1], "{a} and {table} must be matrices");
    ensure!(table.shape()[0] == len, "the rows of {a} and {table} must have the same length");
    ensure!(
        indices.shape()[1..] == [1; 3] && count <= rows,
        "{indices} must be a vector of one index for each row of {a}"
    );
    sum_rows_at(ctx, a, indices, table.shape())
}

/// [`get_rows_back`] for operands that are known to fit.
pub(super) fn sum_rows_at(ctx: &Context, a: TensorRef, indices: TensorRef, shape: Shape) -> Result<TensorRef> {
    node(ctx, Op::GetRowsBack, Type::F32, shape, [a, indices])
}

/// Writes the rows of `b` into `a` at `indices`, and returns a view of `a`.
pub fn set_rows(ctx: &Context, a: TensorRef, b: TensorRef, indices: TensorRef) -> Result<TensorRef> {
    let ([len, count, n2, n3], [m1, m2, m3, one]) = (b.shape(), indices.shape());
    ensure!(a.shape() == [len, a.shape()[1], n2, n3], "{b} and {a} may differ only in their number of rows");
    ensure!(matches!(indices.dtype(), Type::I32 | Type::I64), "the indices {indices} must be i32 or i64");
    ensure!(
        (m1, one) == (count, 1) && n2.is_multiple_of(m2) && n3.is_multiple_of(m3),
        "the indices {indices} must have rows of {count} and repeat to [{count}, {n2}, {n3}], for the rows of {b}"
    );
    ensure!(a.shape()[1] > 0 || b.is_empty(), OutOfRange: "{a} has no rows for {b} to be written to");
    // Between integer types and F64 only a cast is exact.
    let needs_cast = a.dtype() != b.dtype() && !legal::is_real(a.dtype()) && !legal::is_real(b.dtype());
    let b = if needs_cast { cast(ctx, b, a.dtype())? } else { legal::layout(ctx, b, Layout::has_contiguous_rows)? };
    let stand_in = legal::layout(ctx, a, Layout::has_contiguous_rows)?;
    legal::on_behalf_of(ctx, a, stand_in, Placement::InPlace, |a, _| {
        let write = |a, b| node_like(ctx, Op::SetRows, a, Placement::InPlace, [b, indices, a]);
        if b.dtype().is_float() {
            return write(a, b);
        }
        // The op only reads floats, so rows of any other type travel as floats with the same bytes.
        let bytes = b.dtype().row_bytes(len);
        let fits = |carrier: &Type| a.dtype() == b.dtype() && bytes.is_multiple_of(carrier.block_bytes());
        let Some(carrier) = [Type::F32, Type::F16].into_iter().find(fits) else {
            return write(a, cast(ctx, b, Type::F32)?);
        };
        let disguised = |tensor: TensorRef| {
            let mut layout = Layout { dtype: carrier, ..tensor.layout() };
            (layout.shape[0], layout.strides[0]) = (bytes / carrier.block_bytes(), carrier.block_bytes());
            strided(ctx, tensor, layout, 0)
        };
        strided(ctx, write(disguised(a)?, disguised(b)?)?, a.layout(), 0)
    })
}

fn run_get(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    exec.gather_rows(node.weights()?, node.src(1)?, dst)
}

fn run_set(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    exec.scatter_rows(node.src(0)?, node.src(1)?, dst)
}

/// Each task owns some rows of the result and adds to them in the order of the indices.
fn run_get_back(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let (source, indices, table) = (exec.input(node.src(0)?)?, exec.read::<i32>(node.src(1)?)?, *dst.layout());
    let (rows, indices, len) = (source.view(), &*indices, table.shape[0]);
    ensure!(rows.shape()[0] == len && indices.len() <= rows.shape()[1], "{} does not fit {table}", rows.layout());
    indices.iter().try_for_each(|&index| row_index(index.into(), &table).map(drop))?;
    exec.write(dst, |sums: &mut [f32]| {
        exec.workers.for_chunks(sums, len, len * (1 + indices.len() / table.shape[1]), |first, sums| {
            sums.fill(0.0);
            let (mut reader, owned) = (RowReader::new(rows), first..first + sums.len() / len);
            for (row, &index) in indices.iter().enumerate().filter(|&(_, &index)| owned.contains(&(index as usize))) {
                let (sum, terms) = (&mut sums[(index as usize - first) * len..][..len], reader.row([row, 0, 0])?);
                vectorized!(sum.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term));
            }
            Ok(())
        })
    })
}

fn get_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, grad, .. } = *step;
    let (f, mut positions) = (Formula(ctx), node.operand(1)?);
    step.source(0, |table| {
        // The matrices are stacked into one.
        let [_, rows, n2, n3] = table.shape();
        if n2 * n3 > 1 {
            let starts = f.scale(shaped(ctx, f.numbers_along(0, n2 * n3)?, [1, n2, n3, 1])?, rows as f32)?;
            positions = f.add(f.floats(positions)?, starts)?;
        }
        shaped(ctx, f.scattered(grad, positions, rows * n2 * n3)?, table.shape())
    })
}

fn get_back_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, grad, .. } = *step;
    step.source(0, |rows| zero_extended(ctx, get_rows(ctx, grad, node.operand(1)?)?, [0; 4], rows.shape()))
}

fn set_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, grad, .. } = *step;
    let (f, rows, indices) = (Formula(ctx), node.operand(0)?, node.operand(1)?);
    let [_, count, n2, n3] = rows.shape();
    step.source(2, |_| set_rows(ctx, cont(ctx, grad)?, f.zeros_like(rows)?, indices))?;
    if count == 0 {
        return Ok(());
    }
    step.source(0, |_| {
        let each = f.repeated_to(cast(ctx, indices, Type::I32)?, [count, n2, n3, 1])?;
        // Of rows with equal indices only the last counts. Writing their numbers in their stead shows which that is.
        let numbers = f.repeated_to(f.numbers_along(1, count)?, [1, count, n2, n3])?;
        let blank = generate::zeros(ctx, Type::F32, [1, node.shape()[1], n2, n3])?;
        let winners = get_rows(ctx, set_rows(ctx, blank, numbers, indices)?, each)?;
        f.mul(get_rows(ctx, grad, each)?, f.equal(winners, numbers)?)
    })
}
