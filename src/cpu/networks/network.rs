//! A network as it is drawn from a seed: its graph, the bytes of its leafs, and its results.

use std::collections::HashMap;
use std::sync::LazyLock;

use fastrand::Rng;

use super::{images, nodes, sequences};
use crate::dtype::Type;
use crate::error::Result;
use crate::graph::GraphRef;
use crate::ops::{Placement, binary, reduce, unary};
use crate::tensor::{Context, Shape, TensorFlag, TensorRef, UnaryOp};

/// Where a leaf lies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Home {
    /// With the nodes, so that results may take its memory once it has been read.
    Allocator,
    Weights,
    Repacked,
    /// In a buffer of its own, which nodes write.
    Cache,
}

pub struct Leaf {
    pub tensor: TensorRef,
    pub home: Home,
    pub bytes: Vec<u8>,
}

pub struct Network<'a> {
    pub ctx: &'a Context,
    pub random: Rng,
    pub graph: GraphRef,
    pub leafs: Vec<Leaf>,
    pub results: Vec<TensorRef>,
    /// The type of most weights.
    pub weight_type: Type,
    /// Results that a fused step would like to leave unwritten.
    tempting: Vec<TensorRef>,
}

pub fn weight_types() -> Vec<Type> {
    Type::ALL
        .iter()
        .copied()
        .filter(|dtype| dtype.is_float() || (dtype.is_quantized() && dtype.decoder().is_some()))
        .collect()
}

/// Blocks of each type with values below 1. Quantizing would be slow, and some types have no quantizer.
fn stock_of(dtype: Type) -> &'static [u8] {
    static STOCKS: LazyLock<HashMap<Type, Vec<u8>>> = LazyLock::new(|| {
        let mut random = Rng::with_seed(1);
        let mut block_of = |dtype: Type| {
            let (mut block, mut values) = (vec![0; dtype.block_bytes()], vec![0f32; dtype.block_len()]);
            if dtype.is_float() {
                dtype.encoder().unwrap()(&[2.0 * random.f32() - 1.0], &mut block);
            }
            while dtype.is_quantized()
                && !(values.iter().all(|x| x.abs() < 1.0) && values.iter().any(|x| x.abs() > 0.02))
            {
                // Some types have scales in every byte, so small bytes are preferred.
                let most = random.u8(64..);
                block.fill_with(|| random.u8(..=most));
                dtype.decoder().unwrap()(&block, &mut values);
            }
            block
        };
        let mut stock =
            |dtype: Type| (0..if dtype.is_float() { 8191 } else { 61 }).flat_map(|_| block_of(dtype)).collect();
        weight_types().into_iter().map(|dtype| (dtype, stock(dtype))).collect()
    });
    &STOCKS[&dtype]
}

impl<'a> Network<'a> {
    pub fn draw(ctx: &'a Context, seed: u64) -> Result<Self> {
        let (types, mut random) = (weight_types(), Rng::with_seed(seed));
        // Floats have more engines than any other type.
        let weight_type = if random.usize(..3) == 0 {
            [Type::F32, Type::F16, Type::BF16][random.usize(..3)]
        } else {
            types[random.usize(..types.len())]
        };
        let (graph, leafs, results, tempting) = (GraphRef::new(ctx, 1024, false)?, Vec::new(), Vec::new(), Vec::new());
        let mut network = Self { ctx, random, graph, leafs, results, weight_type, tempting };
        let last = match network.random.usize(..40) {
            0..24 => sequences::draw(&mut network)?,
            24..33 => images::draw(&mut network)?,
            33..39 => nodes::draw(&mut network)?,
            _ => sequences::draw_extreme(&mut network)?,
        };
        network.give(last)?;
        network.add_readers()?;
        Ok(network)
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.random.usize(..count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    pub fn placement(&mut self) -> Placement {
        if self.one_in(5) { Placement::InPlace } else { Placement::New }
    }

    fn holding(&mut self, home: Home, dtype: Type, shape: Shape, bytes: Vec<u8>) -> Result<TensorRef> {
        let tensor = self.ctx.new_tensor(dtype, shape)?;
        if home == Home::Allocator {
            tensor.mark(TensorFlag::Input);
        }
        self.leafs.push(Leaf { tensor, home, bytes });
        Ok(tensor)
    }

    pub fn leaf(&mut self, home: Home, dtype: Type, shape: Shape) -> Result<TensorRef> {
        let (stock, len) = (stock_of(dtype), dtype.row_bytes(shape.iter().product()));
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            let run = &stock[dtype.block_bytes() * self.random.usize(..stock.len() / dtype.block_bytes())..];
            bytes.extend_from_slice(&run[..run.len().min(len - bytes.len())]);
        }
        self.holding(home, dtype, shape, bytes)
    }

    pub fn input(&mut self, shape: Shape) -> Result<TensorRef> {
        self.leaf(Home::Allocator, Type::F32, shape)
    }

    /// A bias, a scale or the like.
    pub fn parameter(&mut self, shape: Shape) -> Result<TensorRef> {
        let (home, dtype) =
            (self.pick(&[Home::Weights, Home::Allocator]), if self.one_in(6) { Type::F16 } else { Type::F32 });
        self.leaf(home, dtype, shape)
    }

    /// An input whose elements are `value` of their numbers.
    pub fn given(&mut self, dtype: Type, shape: Shape, mut value: impl FnMut(usize) -> f32) -> Result<TensorRef> {
        let values: Vec<_> = (0..shape.iter().product()).map(&mut value).collect();
        let mut bytes = vec![0; dtype.row_bytes(values.len())];
        match dtype {
            Type::I32 => bytes = values.iter().flat_map(|&value| (value as i32).to_ne_bytes()).collect(),
            _ => dtype.encoder().unwrap()(&values, &mut bytes),
        }
        self.holding(Home::Allocator, dtype, shape, bytes)
    }

    /// Lists the node now, and not when a result first needs it.
    pub fn compute(&mut self, node: TensorRef) -> Result<()> {
        self.graph.expand(node, true)
    }

    pub fn give(&mut self, result: TensorRef) -> Result<()> {
        result.declare(TensorFlag::Output)?;
        self.results.push(result);
        self.compute(result)
    }

    pub fn tempting(&mut self, node: TensorRef) -> TensorRef {
        self.tempting.push(node);
        node
    }

    /// Now and then, asks for an intermediate result: plainly, or in a way that the graph's use counts miss.
    fn add_readers(&mut self) -> Result<()> {
        for node in std::mem::take(&mut self.tempting) {
            match self.random.usize(..30) {
                0 => self.give(node)?,
                1 => self.give(reduce::sum_rows(self.ctx, node)?)?,
                2 | 3 if node.layout().is_contiguous() => {
                    let reader = reduce::sum_rows(self.ctx, self.leaf(Home::Weights, node.dtype(), node.shape())?)?;
                    self.give(reader)?;
                    reader.set_src(0, Some(node));
                }
                _ => (),
            }
        }
        Ok(())
    }

    /// Some of what programs put after a kernel, mostly in the order of an epilogue. `row` is the shape of a bias.
    pub fn tail(&mut self, mut y: TensorRef, row: Shape, residual: Option<TensorRef>) -> Result<TensorRef> {
        let (ctx, residual) = (self.ctx, residual.filter(|residual| residual.shape() == y.shape()));
        let mut order = [0, 1, 2, 3];
        if self.one_in(6) {
            self.random.shuffle(&mut order);
        }
        for link in order {
            let (placement, before) = (self.placement(), y);
            y = match (link, residual) {
                (0, _) if self.one_in(4) => binary::mul(ctx, y, self.parameter(row)?, placement)?,
                (1, _) if self.one_in(2) => binary::add(ctx, y, self.parameter(row)?, placement)?,
                (2, Some(residual)) if self.one_in(2) => binary::add(ctx, y, residual, placement)?,
                (2, Some(residual)) => binary::add(ctx, residual, y, placement)?,
                (3, _) if self.one_in(3) => {
                    match self.pick(&[None, Some(UnaryOp::Relu), Some(UnaryOp::Silu), Some(UnaryOp::GeluErf)]) {
                        Some(function) => unary::unary(ctx, y, function, placement)?,
                        None => unary::clamp(ctx, y, -0.5, 6.0, placement)?,
                    }
                }
                _ => continue,
            };
            self.tempting(before);
        }
        Ok(y)
    }
}
