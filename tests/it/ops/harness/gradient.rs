//! Compares gradients with finite differences of a case's reference.

use fastrand::Rng;
use ggml::autodiff::{self, Initial};
use ggml::dtype::Type;
use ggml::ops::{Placement, binary, copy, reduce, view};
use ggml::tensor::{Layout, Number, Op, TensorFlag, TensorRef};

use super::draw::{load, store};
use super::run::{Trial, rounding};
use super::{Array, Result, all_indices};

const STEP: f64 = 1e-6;
const TOLERANCE: f64 = 1e-4;
/// Elements of each operand that are moved alone. One more probe moves them all.
const PROBES: usize = 6;

impl Trial<'_> {
    /// The operands that get a gradient.
    pub fn trained(&self) -> impl Iterator<Item = TensorRef> {
        let trained =
            |operand: &TensorRef| operand.dtype().is_float() && !self.draw.constants.borrow().contains(operand);
        self.values.0.iter().map(|entry| entry.0).filter(trained).filter(|_| self.node.dtype().is_float())
    }

    /// The loss is a random weighted sum of the node's finite elements. Returns how many probes found a derivative.
    pub fn check_gradients(&self, seed: u64) -> usize {
        let (mut random, result) = (Rng::with_seed(seed), (self.check.outputs[0].1)(&self.values));
        let weights = Array::from_fn(result.shape, |i| if result[i].is_finite() { noise(&mut random) } else { 0.0 });
        self.differentiate(&weights, &mut random).unwrap_or_else(|error| panic!("{}: {error}", self.label));
        // Rules read the rounded values of narrow nodes, and may magnify their error a few times.
        let tolerance = TOLERANCE + 4.0 * (self.intermediate_rounding(self.node) + rounding(self.node.dtype()));

        let mut compared = 0;
        for operand in self.trained().filter(|operand| !operand.is_empty()) {
            let grad = self.gradient_of(operand);
            let typical = (grad.iter().map(|slope| slope * slope).sum::<f64>() / grad.len() as f64).sqrt().max(1.0);
            let mut probes: Vec<_> = (0..PROBES).map(|_| vec![(random.usize(..grad.len()), 1.0)]).collect();
            probes.push((0..grad.len()).map(|at| (at, noise(&mut random) / (grad.len() as f64).sqrt())).collect());
            for probe in probes {
                let [left, right] = [-STEP, STEP].map(|step| self.slope(operand, &probe, step, &result, &weights));
                let (got, want) = (probe.iter().map(|&(at, part)| grad[at] * part).sum::<f64>(), (left + right) / 2.0);
                let size = want.abs().max(typical);
                // At a kink or a jump there is no derivative to compare with.
                if (left - right).abs() < TOLERANCE * size {
                    let (label, at) = (&self.label, &probe[..probe.len().min(2)]);
                    assert!(
                        (got - want).abs() <= tolerance * size,
                        "{label}: {operand} has the slope {got} at {at:?}, not {want}"
                    );
                    compared += 1;
                }
            }
        }
        compared
    }

    /// A permutation before the loss hands the node's rule a gradient with any strides.
    fn differentiate(&self, weights: &Array, random: &mut Rng) -> Result<()> {
        let (ctx, mut axes) = (self.draw.ctx, [0, 1, 2, 3]);
        if random.bool() {
            random.shuffle(&mut axes);
        }
        let factors = ctx.new_tensor(Type::F32, weights.shape)?;
        store(factors, weights);
        let moved = |a| copy::cast(ctx, view::permute(ctx, a, axes)?, Type::F32);
        let loss = reduce::sum(ctx, binary::mul(ctx, moved(self.node)?, moved(factors)?, Placement::New)?)?;
        loss.declare(TensorFlag::Loss)?;
        self.graph.expand(loss, true)?;
        let forward = self.graph.n_nodes();
        autodiff::build_backward(ctx, self.graph, |_| Ok(None))?;
        for node in self.graph.nodes().skip(forward).filter(|node| !node.is_empty()) {
            assert!(suits_plugins(node), "{}: a plugin would misread or lack {:?} {node}", self.label, node.op());
        }
        autodiff::reset(self.graph, |tensor, initial| tensor.fill(Number::Int((initial == Initial::One).into())))?;
        assert!(self.built().all(ggml::cpu::supports), "{}: the CPU declines a node of the gradient", self.label);
        self.compute(1, false);
        Ok(())
    }

    /// Picks the operand's elements from the gradient of the memory under it, the rest of which must be zero.
    fn gradient_of(&self, operand: TensorRef) -> Vec<f64> {
        let base = operand.base();
        let mut all = self.graph.grad(base).map_or_else(|| Array::zeros(base.shape()), load).data;
        let (start, size) = (operand.data().addr() - base.data().addr(), base.dtype().block_bytes());
        let take = |index| std::mem::take(&mut all[(start + operand.layout().offset_of(index)) / size]);
        let own: Vec<_> = all_indices(operand.shape()).map(take).collect();
        assert!(own.iter().all(|slope| slope.is_finite()), "{}: the gradient of {operand} is not finite", self.label);
        assert!(all.iter().all(|&slope| slope == 0.0), "{}: the gradient reaches outside {operand}", self.label);
        own
    }

    /// The change of the loss for each unit of a `step` along `probe`.
    fn slope(&self, operand: TensorRef, probe: &[(usize, f64)], step: f64, result: &Array, weights: &Array) -> f64 {
        let mut values = self.values.clone();
        let moved = &mut values.0.iter_mut().find(|entry| entry.0 == operand).unwrap().1;
        probe.iter().for_each(|&(at, part)| moved.data[at] += step * part);
        let changes = (self.check.outputs[0].1)(&values).data.into_iter().zip(&result.data).map(|(new, old)| new - old);
        changes
            .zip(&weights.data)
            .filter(|(_, weight)| **weight != 0.0)
            .map(|(change, weight)| change * weight)
            .sum::<f64>()
            / step
    }
}

/// What the CUDA and Vulkan kernels of ggml 1.0 rely on without checking it in `supports_op`.
fn suits_plugins(node: TensorRef) -> bool {
    let is_plain = |source: TensorRef| source.layout().is_contiguous() && source.dtype().block_bytes() == 4;
    match node.op() {
        Op::SigmoidBack => false,
        Op::SiluBack | Op::RmsNormBack | Op::SoftMaxBack | Op::GetRowsBack | Op::Roll => node.sources().all(is_plain),
        Op::Rope | Op::RopeBack | Op::CrossEntropyLossBack | Op::Cumsum => node.sources().all(is_plain),
        Op::Add | Op::Sub | Op::Mul | Op::Div => {
            node.dtype() != Type::F32 || node.sources().all(|source| source.dtype() != Type::F16)
        }
        Op::Acc => {
            let [s1, s2, s3] = node.params::<[u32; 3]>().map(|stride| stride as usize);
            let window = Layout { strides: [4, s1, s2, s3], ..node.src(1).unwrap().layout() };
            window.is_nested() && !window.strides.contains(&0)
        }
        _ => true,
    }
}

/// From -1 to 1, and exact in F32.
fn noise(random: &mut Rng) -> f64 {
    f64::from(2.0 * random.f32() - 1.0)
}
