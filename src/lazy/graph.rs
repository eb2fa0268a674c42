//! A graph that is built once and run many times.

use super::Tensor;
use super::build::{Builder, Tracked};
use super::engine::Engine;
use super::node::Origin;
use super::storage::Storage;
use crate::backend::write_tensor;
use crate::error::Result;
use crate::extras::stored::contents;
use crate::tensor::TensorRef;

/// A computation that is built and given its memory once, and then run on many inputs of the same types and shapes.
///
/// ```
/// use ggml::{Graph, Tensor};
///
/// let example = Tensor::zeros(&[2])?;
/// let mut doubled = Graph::new(&[&example], |inputs| Ok(vec![(&inputs[0] * 2.0)?]))?;
/// for x in [1.0, 5.0] {
///     let outputs = doubled.run(&[&Tensor::new(&[x, -x], &[2])?])?;
///     assert_eq!(outputs[0].to_vec::<f32>()?, [2.0 * x, -2.0 * x]);
/// }
/// # Ok::<(), ggml::Error>(())
/// ```
///
/// It keeps the weights that it uses alive, and sees the latest values of parameters. Asking for a gradient
/// through it is an error.
///
/// A graph can move to another thread. Its memory serves one run at a time, so two threads cannot use it at once:
///
/// ```compile_fail,E0499
/// let x = ggml::Tensor::zeros(&[2])?;
/// let mut graph = ggml::Graph::new(&[&x], |inputs| Ok(vec![inputs[0].exp()?]))?;
/// std::thread::scope(|scope| {
///     scope.spawn(|| graph.run(&[&x]));
///     scope.spawn(|| graph.run(&[&x]));
/// });
/// # Ok::<(), ggml::Error>(())
/// ```
pub struct Graph {
    stand_ins: Vec<Tensor>,
    results: Vec<Tensor>,
    plan: Plan,
}

struct Plan {
    inputs: Vec<TensorRef>,
    outputs: Vec<TensorRef>,
    engine: Engine,
    /// Owns what the others point to, so it is dropped last.
    builder: Builder,
}

// SAFETY: a plan owns its context, memory and backends, and none of them belongs to a thread.
unsafe impl Send for Plan {}

impl Plan {
    fn new(stand_ins: &[Tensor], results: &[Tensor]) -> Result<Self> {
        let mut builder = Builder::new(Tracked::Follow)?;
        let inputs = stand_ins.iter().map(|stand_in| builder.input(stand_in)).collect::<Result<_>>()?;
        let outputs = results.iter().map(|result| builder.output(result)).collect::<Result<Vec<_>>>()?;
        let engine = Engine::new(builder.graph(&outputs)?, &builder.devices())?;
        Ok(Self { inputs, outputs, engine, builder })
    }
}

impl Graph {
    /// Calls `model` once, on stand-ins with the types and shapes of `examples`. They have no values to read.
    pub fn new(examples: &[&Tensor], model: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>) -> Result<Self> {
        let stand_ins: Vec<_> = examples.iter().map(|example| example.stand_in()).collect();
        let results = model(&stand_ins)?;
        Self::between(stand_ins, &results)
    }

    pub(crate) fn between(stand_ins: Vec<Tensor>, results: &[Tensor]) -> Result<Self> {
        let results: Vec<_> = results.iter().map(Tensor::current).collect();
        Ok(Self { plan: Plan::new(&stand_ins, &results)?, stand_ins, results })
    }

    pub(crate) fn output_count(&self) -> usize {
        self.results.len()
    }

    /// Computes the outputs. They have memory of their own, so later runs do not change them.
    pub fn run(&mut self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let fits = |(input, own): (&&Tensor, &Tensor)| (input.dtype(), input.shape()) == (own.dtype(), own.shape());
        ensure!(
            inputs.len() == self.stand_ins.len() && inputs.iter().zip(&self.stand_ins).all(fits),
            "the graph was built for the inputs {:?}, not for {inputs:?}",
            self.stand_ins
        );
        if self.plan.builder.is_stale() {
            self.plan = Plan::new(&self.stand_ins, &self.results)?;
        }
        Tensor::eval(inputs)?;
        // An input that nothing reads has no memory.
        for (input, &leaf) in inputs.iter().zip(&self.plan.inputs).filter(|(_, leaf)| !leaf.data().is_null()) {
            let storage = input.storage()?;
            match storage.bytes() {
                Some(bytes) => write_tensor(leaf, 0, bytes)?,
                None => write_tensor(leaf, 0, &contents(storage.tensor)?)?,
            }
        }
        self.plan.engine.run()?;
        let has_tracked_input = inputs.iter().any(|input| input.current().0.is_tracked);
        let copied = |(result, &output): (&Tensor, _)| {
            let origin = if has_tracked_input || result.0.is_tracked { Origin::GraphOutput } else { Origin::Given };
            Ok(result.with_storage(Storage::copy_of(output)?.into(), origin))
        };
        self.results.iter().zip(&self.plan.outputs).map(copied).collect()
    }
}

impl std::fmt::Debug for Graph {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Graph").field("inputs", &self.stand_ins).field("outputs", &self.results).finish()
    }
}
