//! A loaded model, and the graphs that it keeps for the shapes that come again.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use prost::Message;
use prost::bytes::Bytes;

use super::call::{Counts, Pass, Stage};
use super::compile::Compiler;
use super::plan::Plan;
use super::stored::Folder;
use super::value::Value;
use super::{MOST_FILE_BYTES, Port, census, proto, weights};
use crate::error::{ErrorKind, Result};
use crate::lazy::{DType, Graph, Tensor};
use crate::sys::memory::{try_to_vec, try_with_capacity};

/// Each graph holds its working memory.
const KEPT_GRAPHS: usize = 4;
const REMEMBERED_SHAPES: usize = 8;

/// How a [`Model`] is loaded.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub(crate) quantize: Option<DType>,
    pub(crate) rewrites: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { quantize: None, rewrites: true }
    }
}

impl Options {
    /// Converts the float weights of matrix products to this type, and lets those products round their inputs to 8 bits.
    ///
    /// [`DType::I8`] has one scale for each output, and is the fastest for many tokens. With a type of blocks, a matrix stays
    /// as it is unless its rows are whole blocks. F16 and BF16 leave the inputs alone.
    pub fn quantize(self, dtype: DType) -> Self {
        Self { quantize: Some(dtype), ..self }
    }

    /// Whether attention, norms and the like are recognised in their pieces. They are by default.
    pub fn rewrites(self, rewrites: bool) -> Self {
        Self { rewrites, ..self }
    }
}

type Shapes = Vec<(DType, Vec<usize>)>;

#[derive(Default)]
struct Memory {
    /// In each list the latest is last.
    shapes: Vec<Shapes>,
    graphs: Vec<(Shapes, Graph)>,
    /// The shapes for which the model reads values on its way, so that no one graph serves all calls.
    untraceable: Vec<Shapes>,
    counts: Counts,
}

fn remember<T>(list: &mut Vec<T>, item: T, most: usize) {
    list.push(item);
    list.drain(..list.len().saturating_sub(most));
}

/// An ONNX model. Several threads may run it at once.
pub struct Model {
    plan: Plan,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    rewrites: bool,
    memory: Mutex<Memory>,
}

impl Model {
    /// Reads a file, and any external data from its folder. The error lists everything in the model that ggml lacks.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, Options::default())
    }

    /// [`Self::load`] with options.
    pub fn load_with(path: impl AsRef<Path>, options: Options) -> Result<Self> {
        let path = path.as_ref();
        let load = || {
            let file = File::open(path)?;
            let len = usize::try_from(file.metadata()?.len()).unwrap_or(usize::MAX);
            check_len(len)?;
            let mut bytes = try_with_capacity(len)?;
            file.take(len as u64).read_to_end(&mut bytes)?;
            Self::decode(bytes.into(), options, Some(&Folder::of(path)?))
        };
        load().map_err(|error| error.context(path.display()))
    }

    /// [`Self::load_with`] for a file's bytes. The model must have no external data.
    pub fn from_bytes(bytes: &[u8], options: Options) -> Result<Self> {
        check_len(bytes.len())?;
        Self::decode(try_to_vec(bytes)?.into(), options, None)
    }

    fn decode(bytes: Bytes, options: Options, folder: Option<&Folder>) -> Result<Self> {
        options.quantize.map_or(Ok(()), weights::check_type)?;
        census::check(&bytes)?;
        let file = proto::Model::decode(bytes).map_err(|error| error!(BadFile: "it is no ONNX model: {error}"))?;
        let graph = file.graph.as_ref().ok_or_else(|| error!(BadFile: "it is no ONNX model: it has no graph"))?;
        let mut compiler = Compiler::new(&file, &options, folder);
        // Older files list their weights among the inputs.
        let weights: HashSet<_> = graph.initializers.iter().map(|initializer| &initializer.name).collect();
        let fed: Vec<_> = graph.inputs.iter().filter(|input| !weights.contains(&input.name)).collect();
        let mut port = |declaration: &proto::Declaration| {
            let noted = |error| compiler.lacking.insert(format!("{error} for '{}'", declaration.name));
            Port::declared(declaration).map_err(noted).ok()
        };
        let inputs = fed.iter().copied().filter_map(&mut port).collect();
        let outputs = graph.outputs.iter().filter_map(&mut port).collect();
        let names: Vec<_> = fed.iter().map(|input| &*input.name).collect();
        ensure!(names.iter().collect::<HashSet<_>>().len() == names.len(), BadFile: "two inputs have the same name");
        let plan = compiler.main(&file, graph, &names)?;
        Ok(Self { plan, inputs, outputs, rewrites: options.rewrites, memory: Mutex::default() })
    }

    /// What [`Self::run`] takes.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// What [`Self::run`] gives, in its order.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// How often each kind of fused operation, such as `"attention"`, was recognised when the model was last interpreted.
    pub fn rewrites(&self) -> Vec<(&'static str, usize)> {
        self.memory().counts.iter().map(|(&kind, &count)| (kind, count)).collect()
    }

    /// Computes the outputs from a tensor for each input, by its name.
    pub fn run(&self, inputs: &[(&str, &Tensor)]) -> Result<Vec<Tensor>> {
        let inputs = self.arranged(inputs)?;
        let shapes: Shapes = inputs.iter().map(|input| (input.dtype(), input.shape().to_vec())).collect();
        // A graph serves one call at a time, so it is taken out meanwhile.
        if let Some(mut graph) = self.graph_for(&shapes, &inputs) {
            let outputs = graph.run(&inputs);
            remember(&mut self.memory().graphs, (shapes, graph), KEPT_GRAPHS);
            // The interpreter finds a position that is out of range again, and names its node.
            if !outputs.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfRange) {
                return outputs;
            }
        }
        let outputs = self.interpret(inputs, Stage::Calling)?;
        Tensor::eval(&outputs.iter().filter(|output| !output.is_traced()).collect::<Vec<_>>()).map(|()| outputs)
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn arranged<'a>(&self, given: &[(&str, &'a Tensor)]) -> Result<Vec<&'a Tensor>> {
        let all = || self.inputs.iter().map(Port::to_string).collect::<Vec<_>>().join(", ");
        let mut by_name = HashMap::new();
        for &(name, tensor) in given {
            ensure!(
                self.inputs.iter().any(|port| port.name == name),
                "the model has no input '{name}'; it takes {}",
                all()
            );
            ensure!(by_name.insert(name, tensor).is_none(), "the input '{name}' is given twice");
        }
        let checked = |port: &Port| {
            let tensor = by_name.get(&*port.name);
            let tensor =
                *tensor.ok_or_else(|| error!("the input '{}' is missing; the model takes {}", port.name, all()))?;
            port.check(tensor).map(|()| tensor)
        };
        self.inputs.iter().map(checked).collect()
    }

    /// A graph pays only for shapes that come again, so the first call with them builds none.
    fn graph_for(&self, shapes: &Shapes, inputs: &[&Tensor]) -> Option<Graph> {
        let mut memory = self.memory();
        if inputs.iter().any(|input| input.is_traced() || input.needs_gradient()) || memory.untraceable.contains(shapes)
        {
            return None;
        }
        if let Some(index) = memory.graphs.iter().position(|(own, _)| own == shapes) {
            return Some(memory.graphs.remove(index).1);
        }
        if !memory.shapes.contains(shapes) {
            remember(&mut memory.shapes, shapes.clone(), REMEMBERED_SHAPES);
            return None;
        }
        drop(memory);
        let graph = Graph::new(inputs, |stand_ins| self.interpret(stand_ins.iter().collect(), Stage::Tracing));
        graph.inspect_err(|_| remember(&mut self.memory().untraceable, shapes.clone(), REMEMBERED_SHAPES)).ok()
    }

    fn interpret(&self, inputs: Vec<&Tensor>, stage: Stage) -> Result<Vec<Tensor>> {
        let pass = Pass::new(stage, self.rewrites);
        let results = self.plan.run(inputs.into_iter().map(|input| Some(Value::from(input.clone()))), &pass)?;
        self.memory().counts = pass.counts.into_inner();
        let output = |(result, port): (&Value, &Port)| {
            ensure!(port.dtype.is_none_or(|dtype| dtype == result.dtype()), BadFile: "the output {port} is {result:?}");
            result.rounded()
        };
        results.iter().zip(&self.outputs).map(output).collect()
    }
}

fn check_len(len: usize) -> Result<()> {
    ensure!(len <= MOST_FILE_BYTES, Unsupported: "an ONNX file has less than 2 GiB, with larger weights as external data");
    Ok(())
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Model").field("inputs", &self.inputs).field("outputs", &self.outputs).finish()
    }
}
