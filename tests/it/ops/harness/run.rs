//! Runs a case and judges it.

use ggml::cpu;
use ggml::dtype::Type;
use ggml::graph::GraphRef;
use ggml::kernel::Exec;
use ggml::ops;
use ggml::tensor::{Context, Op, TensorFlag, TensorRef};

use super::draw::{Purpose, bytes_of, load};
use super::{Array, Case, Check, Draw, Result, Values, all_indices, with};
use crate::it::errors::memory::fail_each;

const SMALL_DRAWS: u64 = 24;
const ODD_DRAWS: u64 = 6;
const LARGE_DRAWS: u64 = 2;
const GRADIENT_DRAWS: u64 = 8;
const GRAPH_SIZE: usize = 1024;

/// A drawn case, ready to compute.
pub(super) struct Trial<'a> {
    pub draw: Draw<'a>,
    pub check: Check,
    pub values: Values,
    pub node: TensorRef,
    pub graph: GraphRef,
    /// Says in messages which draw this is.
    pub label: String,
    /// The memory under each operand, as drawn.
    originals: Vec<(TensorRef, Vec<u8>)>,
}

pub fn check(case: Case) {
    let seeds = |draws: u64| 0..crate::it::rounds() * draws;
    seeds(SMALL_DRAWS).for_each(|seed| with_trial(case, Purpose::Small, seed, |trial| trial.check_values(&[])));
    for seed in seeds(ODD_DRAWS) {
        with_trial(case, Purpose::Odd, seed, |trial| {
            // A destination whose elements coincide cannot hold the case's values.
            if trial.check.outputs.iter().all(|output| !output.0.layout().may_overlap_itself()) {
                trial.check_values(&[]);
            }
        });
    }
    seeds(LARGE_DRAWS).for_each(|seed| with_trial(case, Purpose::Large, seed, |trial| trial.check_values(&[2, 3, 8])));
    with_trial(case, Purpose::Large, 1, |trial| trial.check_lack_of_memory());
    let probes = |seed| {
        with_trial(case, Purpose::Gradient, seed, |trial| trial.trained().next().map(|_| trial.check_gradients(seed)))
    };
    let compared = seeds(GRADIENT_DRAWS).filter_map(probes).reduce(|sum, count| sum + count);
    assert!(compared != Some(0), "no probe found a derivative");
}

/// Computes `result` on one thread, for tests that are not cases.
pub fn compute(ctx: &Context, result: TensorRef) -> Result<()> {
    let graph = GraphRef::new(ctx, GRAPH_SIZE, false)?;
    graph.expand(result, true)?;
    cpu::compute_with(graph, &Exec::serial(false))
}

/// An op, with its kind if it is a unary or GLU op, else with 0.
fn kind(node: TensorRef) -> (Op, i32) {
    (node.op(), if matches!(node.op(), Op::Unary | Op::Glu) { node.params() } else { 0 })
}

/// The ops that a case builds on its operands.
pub fn kinds_built_by(case: Case) -> Vec<(Op, i32)> {
    let kinds = |trial: &Trial| trial.built().map(kind).collect::<Vec<_>>();
    (0..SMALL_DRAWS).flat_map(|seed| with_trial(case, Purpose::Small, seed, kinds)).collect()
}

/// The ops of a case that lie on the way from a trained operand.
pub fn kinds_differentiated_by(case: Case) -> Vec<(Op, i32)> {
    let kinds = |trial: &Trial| {
        let mut varying: Vec<_> = trial.trained().collect();
        let operands = varying.len();
        for node in trial.built() {
            if ops::def(node.op()).wanted_sources(node, |source| varying.contains(&source)).contains(&true) {
                varying.push(node);
            }
        }
        varying.drain(operands..).map(kind).collect::<Vec<_>>()
    };
    (0..GRADIENT_DRAWS).flat_map(|seed| with_trial(case, Purpose::Gradient, seed, kinds)).collect()
}

fn with_trial<R>(case: Case, purpose: Purpose, seed: u64, body: impl FnOnce(&Trial) -> R) -> R {
    let ctx = Context::growing(false).unwrap();
    let draw = Draw::new(&ctx, purpose, seed);
    let check = case(&draw).unwrap_or_else(|error| panic!("{purpose:?} draw {seed} was refused: {error}"));
    let (node, values) = (check.outputs[0].0, draw.values.take());
    let trained = |operand: &TensorRef| operand.dtype().is_float() && !draw.constants.borrow().contains(operand);
    if purpose == Purpose::Gradient && node.dtype().is_float() {
        values.0.iter().map(|entry| entry.0).filter(trained).for_each(|operand| operand.base().mark(TensorFlag::Param));
    }
    let graph = GraphRef::new(&ctx, GRAPH_SIZE, purpose == Purpose::Gradient).unwrap();
    graph.expand(node, true).unwrap();
    let operands: Vec<_> = values.0.iter().map(|(operand, _)| operand.to_string()).collect();
    let label = format!("{purpose:?} draw {seed}, {:?} {node} of {}", node.op(), operands.join("; "));
    let originals = values.0.iter().map(|(operand, _)| (operand.base(), bytes_of(operand.base()).to_vec())).collect();
    body(&Trial { draw, check, values, node, graph, label, originals })
}

impl Trial<'_> {
    /// The nodes that the case made, as against the views that are its operands.
    pub fn built(&self) -> impl Iterator<Item = TensorRef> {
        self.graph.nodes().filter(|node| node.op() != Op::None && self.values.0.iter().all(|entry| entry.0 != *node))
    }

    fn check_values(&self, more_threads: &[usize]) {
        let Self { label, node, .. } = self;
        assert!(self.built().all(cpu::supports), "{label}: the CPU declines a node");
        let on_operand = self.originals.iter().any(|entry| entry.0 == node.base());
        assert!(on_operand || !self.draw.in_place.get(), "{label}: the result is not in place");

        let expected: Vec<_> = self.check.outputs.iter().map(|(_, reference)| reference(&self.values)).collect();
        let judge = |path| {
            self.check.outputs.iter().zip(&expected).for_each(|(output, want)| self.compare(path, output.0, want))
        };
        let reference_bits = self.compute(1, true);
        judge("reference");
        let bits = self.compute(1, false);
        if bits != reference_bits {
            judge("tuned");
        }
        self.check_bystanders();
        for &threads in more_threads {
            assert!(self.compute(threads, false) == bits, "{label}: {threads} threads give other bits than one");
        }

        let reusable = |source: &TensorRef| source.layout() == node.layout() && node.view_src().is_none();
        for source in node.sources().filter(reusable).filter(|_| ops::def(node.op()).in_place) {
            let own = node.data();
            // SAFETY: both places hold the node's layout.
            let moved_bits = unsafe {
                node.set_data(source.data());
                let moved_bits = self.compute(more_threads.first().copied().unwrap_or(1), false);
                node.set_data(own);
                moved_bits
            };
            assert!(moved_bits == bits, "{label}: the result differs when it lies on {source}");
        }
    }

    fn check_lack_of_memory(&self) {
        let node = self.node;
        fail_each(|| Context::growing(false).unwrap(), |ctx| compute(ctx, node));
    }

    /// Runs the graph from the drawn operands, over dirty memory, and returns the bytes of the outputs.
    pub fn compute(&self, threads: usize, reference: bool) -> Vec<Vec<u8>> {
        self.built().filter(|node| node.view_src().is_none()).for_each(|node| bytes_of(node).fill(0xff));
        self.originals.iter().for_each(|(base, bytes)| bytes_of(*base).copy_from_slice(bytes));
        if let Err(error) = cpu::compute_with(self.graph, &Exec::exactly(threads, reference)) {
            panic!("{}: {error}", self.label);
        }
        self.check.outputs.iter().map(|output| bytes_of(output.0).to_vec()).collect()
    }

    /// The rounding that the computed nodes other than `output` add.
    pub fn intermediate_rounding(&self, output: TensorRef) -> f64 {
        let narrow = |node: &TensorRef| {
            *node != output && !node.op().is_empty() && matches!(node.dtype(), Type::F16 | Type::BF16)
        };
        self.built().filter(narrow).map(|node| rounding(node.dtype())).sum()
    }

    fn compare(&self, path: &str, output: TensorRef, expected: &Array) {
        assert_eq!(output.shape(), expected.shape, "{}: the shape", self.label);
        let squares: f64 = expected.data.iter().filter(|value| value.is_finite()).map(|value| value * value).sum();
        let (typical, dtype) = ((squares / expected.data.len() as f64).sqrt().max(1.0), output.dtype());
        let tolerance =
            if dtype.is_integer() { 0.0 } else { self.check.tolerance + self.intermediate_rounding(output) };
        let (relative, subnormal) = (rounding(dtype), if dtype == Type::F16 { 2f64.powi(-24) } else { 0.0 });
        for ((index, got), &want) in all_indices(expected.shape).zip(load(output).data).zip(&expected.data) {
            let allowed = tolerance * want.abs().max(typical) + relative * want.abs() + subnormal;
            let overflows = dtype == Type::F16 && got == want * f64::INFINITY && want.abs() + allowed > 65504.0;
            let close = want.is_finite() && (got - want).abs() <= allowed;
            assert!(
                close || overflows || got == want || (got.is_nan() && want.is_nan()),
                "{}: the {path} path gives {got} at {index:?}, not {want}",
                self.label
            );
        }
    }

    /// The operands' memory may change only at the elements of the outputs.
    fn check_bystanders(&self) {
        for (base, original) in &self.originals {
            let mut now = bytes_of(*base).to_vec();
            for &(output, _) in self.check.outputs.iter().filter(|output| output.0.base() == *base) {
                let (layout, start) = (output.layout(), output.data().addr() - base.data().addr());
                for row in all_indices(with(layout.shape, 0, 1)) {
                    for block in 0..layout.block_shape()[0] {
                        let at = start + layout.offset_of(with(row, 0, block));
                        let bytes = at..at + layout.dtype.block_bytes();
                        now[bytes.clone()].copy_from_slice(&original[bytes]);
                    }
                }
            }
            assert!(now == *original, "{}: memory of {base} was overwritten", self.label);
        }
    }
}

/// The relative error of storing a value.
pub(super) fn rounding(dtype: Type) -> f64 {
    match dtype {
        Type::F32 => 2f64.powi(-24),
        Type::F16 => 2f64.powi(-11),
        Type::BF16 => 2f64.powi(-8),
        _ => 0.0,
    }
}
