//! A graph that is built once and run many times.

use std::collections::HashMap;
use std::sync::Arc;

use super::Tensor;
use super::lower::Order;
use super::node::Origin;
use super::program::Program;
use super::storage::Storage;
use super::trace::Trace;
use crate::error::Result;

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
/// It keeps the weights that it uses alive, and computes once whatever follows from them alone. Of the parameters that the
/// model reads, it sees the latest values. Asking for a gradient through it is an error.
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
    program: Program,
    /// Where each input of the program comes from.
    feeds: Vec<Feed>,
    /// The program's output for each result.
    places: Vec<usize>,
}

enum Feed {
    Input(usize),
    Parameter(Tensor),
}

/// Computes what the graph would otherwise compute again at each run.
fn fold_constants(roots: &[Tensor]) -> Result<()> {
    let order = Order::of(roots);
    let traced = order.entries.iter().filter(|entry| entry.tensor.0.is_traced);
    let read = traced.flat_map(|entry| entry.sources.clone()).chain(roots.iter().map(|root| order.place_of(root)));
    let tensors = read.map(|place| order.entries[order.behind_views(place)].tensor.clone());
    let constants: Vec<_> = tensors.filter(|tensor| !tensor.0.is_traced).collect();
    drop(order);
    Tensor::eval(&constants.iter().collect::<Vec<_>>())
}

impl Graph {
    /// Calls `model` once, on stand-ins with the types and shapes of `examples`. It cannot read their values, nor those of
    /// parameters.
    pub fn new(examples: &[&Tensor], model: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>) -> Result<Self> {
        struct Ending(Arc<Trace>);
        impl Drop for Ending {
            fn drop(&mut self) {
                self.0.end();
            }
        }
        let trace = Ending(Trace::begin());
        let stand_ins: Vec<_> = examples.iter().map(|example| example.stand_in()).collect();
        let results = model(&stand_ins)?;
        Self::ending(&trace.0, stand_ins, &results)
    }

    /// Ends the trace that the first stand-in belongs to.
    pub(crate) fn between(stand_ins: Vec<Tensor>, results: &[Tensor]) -> Result<Self> {
        let origin = stand_ins.first().map(|first| first.origin().clone());
        if let Some(Origin::Input(trace)) = origin {
            return Self::ending(&trace, stand_ins, results);
        }
        let advice = "a graph follows parameters from its first stand-in on, so make one before deriving the outputs";
        ensure!(!results.iter().any(Tensor::needs_gradient), "{advice}");
        Self::ending(&Trace::begin(), stand_ins, results)
    }

    fn ending(trace: &Trace, stand_ins: Vec<Tensor>, results: &[Tensor]) -> Result<Self> {
        let results: Vec<_> = results.iter().map(Tensor::current).collect();
        let roots = [results.clone(), trace.end()].concat();
        let mut numbers = HashMap::new();
        for (number, stand_in) in stand_ins.iter().enumerate() {
            ensure!(matches!(*stand_in.origin(), Origin::Input(_)), "{stand_in:?} is not a stand-in for an input");
            ensure!(numbers.insert(stand_in.id(), number).is_none(), "an input is listed twice");
        }
        fold_constants(&roots)?;
        let mut order = Order::of(&roots);
        for result in &results {
            let place = order.place_of(result);
            order.entries[place].is_output = true;
        }
        let program = Program::new(&order)?;
        let feed = |input: &Tensor| match (input.origin().clone(), numbers.get(&input.id())) {
            (Origin::Follows(parameter), _) => Ok(Feed::Parameter(parameter)),
            (_, Some(&number)) => Ok(Feed::Input(number)),
            _ => bail!("{input:?} is the input of a graph other than this one"),
        };
        let feeds = program.inputs().map(feed).collect::<Result<_>>()?;
        let places: HashMap<_, _> = program.outputs().enumerate().map(|(place, output)| (output.id(), place)).collect();
        let places = results.iter().map(|result| places[&result.id()]).collect();
        Ok(Self { stand_ins, results, program, feeds, places })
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
        let fed = Tensor::snapshot(self.feeds.iter().map(|feed| match feed {
            Feed::Input(number) => inputs[*number],
            Feed::Parameter(parameter) => parameter,
        }));
        Tensor::eval(&fed.iter().collect::<Vec<_>>())?;
        let on_host = |tensor: &Tensor| {
            let storage = tensor.storage()?;
            if storage.bytes().is_some() { Ok(storage) } else { Ok(Storage::copy_of(storage.tensor)?.into()) }
        };
        let outputs = self.program.run(&fed.iter().map(on_host).collect::<Result<Vec<_>>>()?)?;
        let outputs: Vec<_> = outputs.into_iter().map(Arc::new).collect();
        let has_tracked_input = inputs.iter().any(|input| input.needs_gradient());
        let result = |(result, &place): (&Tensor, &usize)| {
            let is_cut_off = has_tracked_input || result.0.is_tracked;
            let origin = if is_cut_off { Origin::CutOff("a graph that is built once") } else { Origin::Given };
            result.with_storage(outputs[place].clone(), origin)
        };
        Ok(self.results.iter().zip(&self.places).map(result).collect())
    }
}

impl std::fmt::Debug for Graph {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Graph").field("inputs", &self.stand_ins).field("outputs", &self.results).finish()
    }
}
