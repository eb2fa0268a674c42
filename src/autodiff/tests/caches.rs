//! Gradients of graphs that write memory in place and read it through other tensors.

use fastrand::Rng;

use super::*;
use crate::ops::index::set_rows;
use crate::ops::slice::{Range, set_slice};
use crate::ops::{assign, generate};
use crate::tensor::{Layout, Shape};

const WIDTH: usize = 3;
const ROWS: usize = 4;
const LEN: usize = WIDTH * ROWS;

/// Draws a graph that writes and reads one cache in any order.
struct Program<'a> {
    ctx: &'a Context,
    graph: GraphRef,
    random: Rng,
    x: TensorRef,
    /// The cache, and the results of the writes that stand for all of it.
    wholes: Vec<TensorRef>,
    loss: TensorRef,
}

impl Program<'_> {
    /// Small whole numbers, whose sums and products are exact even in F16.
    fn constants(&mut self, dtype: Type, shape: Shape) -> Result<TensorRef> {
        let values: Vec<_> = (0..shape.iter().product()).map(|_| self.random.i32(-2..=2).into()).collect();
        view::reshape(self.ctx, vector(self.ctx, dtype, &values), shape)
    }

    fn varying(&mut self, shape: Shape) -> Result<TensorRef> {
        let start = self.random.usize(..=LEN - shape.iter().product::<usize>());
        mul(self.ctx, view::view(self.ctx, self.x, shape, &[], start * 4)?, self.constants(Type::F32, shape)?, New)
    }

    fn values(&mut self, shape: Shape) -> Result<TensorRef> {
        if self.random.u8(..4) == 0 { self.constants(Type::F32, shape) } else { self.varying(shape) }
    }

    fn whole(&mut self) -> TensorRef {
        self.wholes[self.random.usize(..self.wholes.len())]
    }

    fn window(&mut self) -> Result<TensorRef> {
        let (whole, [column, row]) = (self.whole(), [WIDTH, ROWS].map(|len| self.random.usize(..len)));
        let shape = [self.random.usize(1..=WIDTH - column), self.random.usize(1..=ROWS - row), 1, 1];
        let size = whole.dtype().block_bytes();
        let part = view::view(self.ctx, whole, shape, &[WIDTH * size], (row * WIDTH + column) * size)?;
        if self.random.bool() { view::transpose(self.ctx, part) } else { Ok(part) }
    }

    fn write(&mut self) -> Result<()> {
        let (ctx, whole, part) = (self.ctx, self.whole(), self.window()?);
        let written = match self.random.u8(..8) {
            0 => copy::cpy(ctx, self.values(part.shape())?, part)?,
            1 => add(ctx, part, self.values(part.shape())?, InPlace)?,
            2 => mul(ctx, part, self.constants(Type::F32, part.shape())?, InPlace)?,
            3 => generate::fill(ctx, part, 1.0, InPlace)?,
            4 => {
                let write = if self.random.bool() { assign::set } else { assign::acc };
                let offset = self.random.usize(..LEN - 1) * whole.dtype().block_bytes();
                write(ctx, whole, self.values([2, 1, 1, 1])?, &[], offset, InPlace)?
            }
            5 => {
                let rows = Range { start: self.random.i64(0..2), step: 2, ..Range::ALL };
                set_slice(ctx, whole, &[Range::ALL, rows], self.values([WIDTH, 1, 1, 1])?, InPlace)?
            }
            // Indices may repeat. A transposed cache is written as rows of one element.
            kind => {
                let (len, count) = (if kind == 6 { WIDTH } else { 1 }, self.random.usize(1..=ROWS));
                let indices: Vec<_> = (0..count).map(|_| self.random.usize(..LEN / len) as f64).collect();
                let rows = view::reshape(ctx, whole, [len, LEN / len, 1, 1])?;
                set_rows(ctx, rows, self.values([len, count, 1, 1])?, vector(ctx, Type::I64, &indices))?
            }
        };
        if written.layout() == whole.layout() {
            self.wholes.push(written);
        }
        self.graph.expand(written, true)
    }

    /// The product makes the gradient need the values that the cache holds at this moment.
    fn read(&mut self) -> Result<()> {
        let (ctx, part) = (self.ctx, self.window()?);
        self.loss = add(ctx, self.loss, sum(ctx, mul(ctx, self.varying(part.shape())?, part, New)?)?, New)?;
        self.graph.expand(self.loss, true)
    }
}

/// The computed graph of a seed, its loss and its parameter.
fn computed(ctx: &Context, seed: u64, start: &[f64], backward: bool) -> Result<(GraphRef, TensorRef, TensorRef)> {
    let (x, graph) = (parameter(ctx, Type::F32, start), GraphRef::new(ctx, 2048, true)?);
    let mut program = Program { ctx, graph, random: Rng::with_seed(seed), x, wholes: Vec::new(), loss: sum(ctx, x)? };
    let (shape, dtype) = ([WIDTH, ROWS, 1, 1], if program.random.bool() { Type::F32 } else { Type::F16 });
    let cache = match program.random.bool() {
        true => program.constants(dtype, shape)?,
        false => copy::cast(ctx, program.varying(shape)?, dtype)?,
    };
    program.wholes.push(cache);
    for _ in 0..8 {
        if program.random.u8(..3) == 0 { program.read()? } else { program.write()? }
    }
    program.read()?;
    program.loss.declare(TensorFlag::Loss)?;
    if backward {
        build_backward(ctx, graph, |_| Ok(None))?;
    }
    compute(graph, 1).map(|()| (graph, program.loss, x))
}

/// Each loss is quadratic, so central differences are exact.
#[test]
fn any_order_of_writes_and_reads_matches_finite_differences() -> Result<()> {
    for seed in 0..300 {
        let ctx = &Context::growing(false)?;
        let start: [f64; LEN] = std::array::from_fn(|index| (index % 5) as f64 - 2.0);
        let loss_at = |moved: usize, step: f64| {
            let mut point = start;
            point[moved] += step;
            values(computed(ctx, seed, &point, false).unwrap().1)[0]
        };
        let want: Vec<_> = (0..LEN).map(|moved| (loss_at(moved, 1.0) - loss_at(moved, -1.0)) / 2.0).collect();
        let (graph, loss, x) = computed(ctx, seed, &start, true)?;
        assert_eq!(values(loss), [loss_at(0, 0.0)], "seed {seed}");
        assert_eq!(values(graph.grad(x).unwrap()), want, "seed {seed}");
    }
    Ok(())
}

/// A graph that makes the `writes` in order, and then `loss`, with its gradients.
fn after(ctx: &Context, writes: &[TensorRef], loss: TensorRef) -> Result<GraphRef> {
    let graph = GraphRef::new(ctx, 4096, true)?;
    loss.declare(TensorFlag::Loss)?;
    writes.iter().chain([&loss]).try_for_each(|&node| graph.expand(node, true))?;
    build_backward(ctx, graph, |_| Ok(None)).map(|()| graph)
}

#[test]
fn a_loss_may_be_a_view_of_a_cache_and_a_view_may_reach_past_a_write() -> Result<()> {
    let ctx = &Context::growing(false)?;
    let (x, cache) = (parameter(ctx, Type::F32, &[1.0, 2.0]), vector(ctx, Type::F32, &[0.0; 2]));
    let (squares, first) = (copy::cpy(ctx, sqr(ctx, x, New)?, cache)?, view::view(ctx, cache, [1; 4], &[], 0)?);
    let cleared = copy::cpy(ctx, vector(ctx, Type::F32, &[0.0]), first)?;
    let both = sum(ctx, view::view(ctx, cleared, cache.shape(), &[], 0)?)?;
    for loss in [view::view(ctx, cache, [1; 4], &[], 4)?, both] {
        let graph = after(ctx, &[squares], loss)?;
        compute(graph, 1)?;
        assert_eq!(values(graph.grad(x).unwrap()), [0.0, 4.0]);
    }
    Ok(())
}

#[test]
fn a_path_that_has_no_gradient_is_refused() -> Result<()> {
    let ctx = &Context::growing(false)?;
    let x = parameter(ctx, Type::F32, &[1.0; 32]);
    let refusal = |target: TensorRef| -> Result<String> {
        let loss = sum(ctx, copy::cast(ctx, target.base(), Type::F32)?)?;
        Ok(after(ctx, &[copy::cpy(ctx, x, target)?], loss).map(drop).unwrap_err().to_string())
    };
    let quantized = refusal(ctx.new_tensor(Type::Q8_0, x.shape())?)?;
    assert!(quantized.contains("q8_0") && quantized.contains("only f32, f16 and bf16"), "{quantized}");
    let one_place = Layout { strides: [0; 4], ..x.layout() };
    let crowded = refusal(view::strided(ctx, vector(ctx, Type::F32, &[0.0]), one_place, 0)?)?;
    assert!(crowded.contains("overwrite one another"), "{crowded}");
    Ok(())
}

#[test]
fn the_cost_follows_what_is_used_of_a_cache_and_not_its_size() -> Result<()> {
    const LAYERS: usize = 32;
    let ctx = &Context::growing(true)?;
    let (x, cache) = (ctx.new_tensor(Type::F32, [8, 1, 1, 1])?, ctx.new_tensor(Type::F32, [1 << 20, LAYERS, 1, 1])?);
    x.declare(TensorFlag::Param)?;
    let (mut hidden, mut order) = (x, Vec::new());
    for layer in 0..LAYERS {
        let part = || view::view(ctx, cache, x.shape(), &[], layer * cache.strides()[1]);
        order.push(copy::cpy(ctx, hidden, part()?)?);
        hidden = sqr(ctx, part()?, New)?;
        order.push(hidden);
    }
    let graph = after(ctx, &order, sum(ctx, hidden)?)?;
    assert!(graph.grad(x).is_some() && graph.n_nodes() < 10 * LAYERS, "{} nodes", graph.n_nodes());
    assert!(graph.nodes().all(|node| node.elements() <= x.elements()));
    Ok(())
}
