//! Windows and relative positions, as in Segment Anything. Images are `[channels, width, height]` here.

use super::copy::cont_as;
use super::formula::Formula;
use super::pad::{Border, clear, keeps_type, pad};
use super::repeat::repeat_back;
use super::sliding::{positive, word};
use super::view::{permute, reshape};
use super::{Backward, Node, OpDef, Placement, legal, node, node_like};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Exec, Part, Strided, ViewMut};
use crate::tensor::{Context, Layout, Op, Shape, TensorRef};

pub const WIN_PART: OpDef = OpDef::new(c"WIN_PART", c"win_part(x)").run(run_part).supports(keeps_type).grad(part_grad);
pub const WIN_UNPART: OpDef =
    OpDef::new(c"WIN_UNPART", c"win_unpart(x)").run(run_unpart).supports(keeps_type).grad(unpart_grad);
pub const GET_REL_POS: OpDef =
    OpDef::new(c"GET_REL_POS", c"get_rel_pos(x)").run(run_get).supports(keeps_type).grad(get_grad);
pub const ADD_REL_POS: OpDef = OpDef::new(c"ADD_REL_POS", c"add_rel_pos(x)").run(run_add).grad(add_grad);

/// The square windows that cover an image, row by row. Those at the far edges may reach beyond it.
#[derive(Clone, Copy)]
struct Grid {
    image: Shape,
    side: usize,
    across: usize,
    down: usize,
}

impl Grid {
    fn new(image: Shape, side: i32) -> Result<Self> {
        let side = positive(side, "window size")?;
        ensure!(image[3] == 1, "windows are cut from one image, not from a batch of {image:?}");
        Ok(Self { image, side, across: image[1].div_ceil(side), down: image[2].div_ceil(side) })
    }

    fn windows(self) -> Shape {
        [self.image[0], self.side, self.side, self.across * self.down]
    }

    /// The width and height of all windows together.
    fn covered(self) -> [usize; 2] {
        [self.across * self.side, self.down * self.side]
    }

    /// The padding, times `sign`, that takes the image to whole windows.
    fn overhang(self, sign: i32) -> [[i32; 2]; 4] {
        let [right, below] = [0, 1].map(|dim| sign * (self.covered()[dim] - self.image[dim + 1]) as i32);
        [[0; 2], [0, right], [0, below], [0; 2]]
    }

    fn one_window(self) -> Shape {
        [self.image[0], self.side, self.side, 1]
    }

    fn check(self, image: &Layout, windows: &Layout) -> Result<()> {
        ensure!(windows.shape == self.windows(), "the windows of {image} are {:?}, not {windows}", self.windows());
        Ok(())
    }

    /// Calls `visit` for the part of `output`, the image or the windows, that belongs to each window. A few windows take turns, so that
    /// each can use all the threads.
    fn for_each(self, exec: &Exec, output: ViewMut, visit: impl Fn(&Exec, Part<1>) -> Result<()> + Sync) -> Result<()> {
        let [channels, side, _, count] = self.windows();
        if count < exec.workers.wanted() {
            return output.for_each_part(self.one_window(), |part| visit(exec, part));
        }
        exec.workers.for_parts([output], self.one_window(), channels * side * side, |parts| {
            let serial = Exec::serial(false);
            for part in parts {
                visit(&serial, part)?;
            }
            Ok(())
        })
    }
}

pub fn win_part(ctx: &Context, a: TensorRef, side: i32) -> Result<TensorRef> {
    let grid = Grid::new(a.shape(), side)?;
    if a.dtype() == Type::F32 {
        let params = [word(grid.across)?, word(grid.down)?, side];
        return Ok(node(ctx, Op::WinPart, Type::F32, grid.windows(), [a])?.with_params(params));
    }
    let padded = pad(ctx, a, grid.overhang(1), Border::Zeros)?;
    let rows = reshape(ctx, padded, [grid.image[0] * grid.side, grid.across, grid.side, grid.down])?;
    cont_as(ctx, permute(ctx, rows, [0, 2, 1, 3])?, grid.windows())
}

pub fn win_unpart(ctx: &Context, a: TensorRef, width: i32, height: i32, side: i32) -> Result<TensorRef> {
    let grid = Grid::new([a.shape()[0], positive(width, "width")?, positive(height, "height")?, 1], side)?;
    ensure!(
        a.shape() == grid.windows(),
        "the windows of a {width} x {height} image are {:?}, unlike {a}",
        grid.windows()
    );
    if a.dtype() == Type::F32 {
        return Ok(node(ctx, Op::WinUnpart, Type::F32, grid.image, [a])?.with_params(side));
    }
    let rows = reshape(ctx, a, [grid.image[0] * grid.side, grid.side, grid.across, grid.down])?;
    let [width, height] = grid.covered();
    let padded = cont_as(ctx, permute(ctx, rows, [0, 2, 1, 3])?, [grid.image[0], width, height, 1])?;
    pad(ctx, padded, grid.overhang(-1), Border::Zeros)
}

/// The result has the type of `a`.
pub fn get_rel_pos(ctx: &Context, a: TensorRef, queries: i32, keys: i32) -> Result<TensorRef> {
    ensure!(queries == keys, "the numbers of queries and keys must be equal, not {queries} and {keys}");
    let len = positive(keys, "number of keys")?;
    ensure!(
        a.shape()[1..] == [2 * len - 1, 1, 1],
        "{a} must be a matrix with a row for each of {} distances",
        2 * len - 1
    );
    node(ctx, Op::GetRelPos, a.dtype(), [a.shape()[0], len, len, 1], [a])
}

pub fn add_rel_pos(
    ctx: &Context,
    a: TensorRef,
    by_column: TensorRef,
    by_row: TensorRef,
    placement: Placement,
) -> Result<TensorRef> {
    ensure!(by_column.shape() == by_row.shape(), "{by_column} and {by_row} must have the same shape");
    let expected = scores_of(by_column.shape());
    ensure!(legal::float(a)?.shape() == expected, "the terms {by_column} belong to scores of {expected:?}, not to {a}");
    let plain = |terms| legal::contiguous(ctx, legal::dtype(ctx, terms, &[Type::F32])?);
    let (by_column, by_row) = (plain(by_column)?, plain(by_row)?);
    legal::on_behalf_of(ctx, a, legal::contiguous(ctx, a)?, placement, |a, placement| {
        let sum = node_like(ctx, Op::AddRelPos, a, placement, [a, by_column, by_row])?;
        Ok(sum.with_params(i32::from(placement == Placement::InPlace)))
    })
}

fn scores_of([side, width, height, heads]: Shape) -> Shape {
    [side.saturating_mul(side), width * height, heads, 1]
}

/// The corner of `window` that the image fills.
fn corner<A>(window: Strided<A>, [_, width, height, _]: Shape) -> Strided<A> {
    window.narrowed(1, 0..width).narrowed(2, 0..height)
}

fn run_part(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let ([_, _, side], image): ([i32; 3], _) = (node.params(), exec.input(node.src(0)?)?);
    let (image, grid) = (image.view(), Grid::new(image.view().shape(), side)?);
    grid.check(image.layout(), dst.layout())?;
    let span = |index: usize, dim: usize| index * grid.side..grid.image[dim].min((index + 1) * grid.side);
    grid.for_each(exec, dst, |exec, Part { ranges: [.., number], views: [mut window] }| {
        let part =
            image.narrowed(1, span(number.start % grid.across, 1)).narrowed(2, span(number.start / grid.across, 2));
        if part.shape() != window.shape() {
            clear(exec, window.by_ref())?;
        }
        exec.copy(part, corner(window, part.shape()))
    })
}

fn run_unpart(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let (grid, windows) = (Grid::new(dst.shape(), node.params())?, exec.input(node.src(0)?)?);
    let windows = windows.view();
    grid.check(dst.layout(), windows.layout())?;
    grid.for_each(exec, dst, |exec, Part { ranges: [_, x, y, _], views: [part] }| {
        let number = y.start / grid.side * grid.across + x.start / grid.side;
        exec.copy(corner(windows.narrowed(3, number..number + 1), part.shape()), part)
    })
}

fn run_get(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let table = exec.input(node.src(0)?)?;
    let (table, [width, keys, queries, batch]) = (table.view(), dst.shape());
    ensure!(table.shape() == [width, keys + queries - 1, 1, 1], "{} lacks a row for some distance", table.layout());
    // For one key, consecutive queries take consecutive rows.
    exec.workers.for_parts([dst], [width, 1, queries, batch], width * queries, |parts| {
        let serial = Exec::serial(false);
        for Part { ranges: [_, key, ..], views: [target] } in parts {
            let first = keys - key.end;
            serial.copy(table.narrowed(1, first..first + queries), target)?;
        }
        Ok(())
    })
}

fn run_add(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let (scores, shape @ [side, ..]) = (node.src(0)?, node.src(1)?.shape());
    ensure!(
        node.src(2)?.shape() == shape && [scores.shape(), dst.shape()] == [scores_of(shape); 2],
        "the terms do not belong to the scores {}",
        scores.layout()
    );
    let (by_column, by_row) = (exec.read::<f32>(node.src(1)?)?, exec.read::<f32>(node.src(2)?)?);
    let (by_column, by_row) = (&*by_column, &*by_row);
    let queries = scores.shape()[1];
    exec.map_rows(dst, [scores], 1, |[query, head, _], [row], sums| {
        let start = (head * queries + query) * side;
        let (by_column, by_row) = (&by_column[start..][..side], &by_row[start..][..side]);
        vectorized!(for y in 0..side {
            let (sums, row) = (&mut sums[y * side..][..side], &row[y * side..][..side]);
            for x in 0..side {
                sums[x] = row[x] + by_row[y] + by_column[x];
            }
        });
        Ok(())
    })
}

fn part_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, node, .. } = *step;
    step.source(0, |a| win_unpart(ctx, grad, word(a.shape()[1])?, word(a.shape()[2])?, node.param(2)))
}

fn unpart_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, node, .. } = *step;
    step.source(0, |_| win_part(ctx, grad, node.params()))
}

fn get_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, node, .. } = *step;
    let (f, side) = (Formula(ctx), word(node.shape()[1])?);
    step.source(0, |table| {
        let rows = table.shape()[1];
        f.scattered(grad, get_rel_pos(ctx, f.numbers_along(1, rows)?, side, side)?, rows)
    })
}

fn add_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, node, .. } = *step;
    let ([_, queries, heads, _], side) = (node.shape(), node.operand(1)?.shape()[0]);
    let summed_to = |[columns, rows]: [usize; 2], terms: TensorRef| {
        let squares = reshape(ctx, grad, [side, side, queries, heads])?;
        reshape(ctx, repeat_back(ctx, squares, [columns, rows, queries, heads])?, terms.shape())
    };
    step.source(0, |_| Ok(grad))?;
    step.source(1, |by_column| summed_to([side, 1], by_column))?;
    step.source(2, |by_row| summed_to([1, side], by_row))
}
