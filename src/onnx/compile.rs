//! Turns a file's graphs into plans. It inlines local functions, and runs the nodes whose inputs are all constant.

use std::any::Any;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Weak};

use super::call::{MOST_FOLDED, Pass, Stage};
use super::plan::{Body, Plan, Source, Step};
use super::proto::{self, Attribute, Function, Graph, Node, Opset};
use super::rewrite::{Form, filters};
use super::setup::Setup;
use super::stored::{self, Folder};
use super::value::Value;
use super::{MOST_ENTRIES, MOST_NESTING, MOST_NODES, NEWEST_OPSET, Options, Port, ops, order};
use crate::error::{ErrorKind, Result};

/// The only operators that may read integers of four bits, or floats of eight.
const READERS_OF_NARROW: [&str; 4] = ["Cast", "DequantizeLinear", "QuantizeLinear", "GatherBlockQuantized"];

type Names<'file> = HashMap<&'file str, Source>;
type Derived = (Weak<dyn Send + Sync>, Arc<dyn Any + Send + Sync>);

pub struct Compiler<'file> {
    pub options: &'file Options,
    pub lacking: BTreeSet<String>,
    /// What operators have derived from constants, by the constant's identity and the purpose.
    pub shared: HashMap<(usize, &'static str), Derived>,
    folder: Option<&'file Folder>,
    functions: HashMap<[&'file str; 3], &'file Function>,
    /// By their addresses, so that inlining a function again does not copy its tensors.
    tensors: HashMap<usize, Value>,
    /// The nodes and the entries so far, with each inlining counted.
    spent: [usize; 2],
    largest_constant: usize,
    /// The elements that operators may still prepare: a fixed number, and more with each tensor of the file.
    allowance: usize,
    /// The identities of the constants that were paid for.
    paid: HashSet<usize>,
    /// Whether the model has an `Atan`.
    pub takes_phases: bool,
}

/// What nodes are read in the light of: the model, or one call of a function.
#[derive(Clone)]
pub struct Frame<'file> {
    opsets: Arc<HashMap<&'file str, i64>>,
    attributes: Arc<HashMap<&'file str, &'file Attribute>>,
    /// The calls so far, which labels start with.
    prefix: String,
    depth: usize,
}

fn standard(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}

fn versions(opsets: &[Opset]) -> impl Iterator<Item = (&str, i64)> {
    opsets.iter().map(|opset| (standard(&opset.domain), opset.version))
}

impl Frame<'_> {
    fn deeper(&self) -> Result<Self> {
        ensure!(self.depth < MOST_NESTING, Unsupported: "graphs and functions are nested more than {MOST_NESTING} deep");
        Ok(Self { depth: self.depth + 1, ..self.clone() })
    }
}

/// A plan in the making.
#[derive(Default)]
struct Draft {
    slots: usize,
    steps: Vec<Step>,
}

impl Draft {
    fn slot(&mut self) -> usize {
        self.slots += 1;
        self.slots - 1
    }
}

fn source(names: &Names, name: &str) -> Result<Source> {
    match names.get(name) {
        _ if name.is_empty() => Ok(Source::Absent),
        Some(source) => Ok(source.clone()),
        None => bail!(BadFile: "nothing defines '{name}'"),
    }
}

impl<'file> Compiler<'file> {
    pub fn new(model: &'file proto::Model, options: &'file Options, folder: Option<&'file Folder>) -> Self {
        let functions = model.functions.iter().map(|each| ([standard(&each.domain), &each.name, &each.overload], each));
        let (lacking, shared, tensors, paid, spent, largest_constant) = Default::default();
        let functions = functions.collect();
        let mut nodes = model
            .graph
            .iter()
            .flat_map(|graph| &graph.nodes)
            .chain(model.functions.iter().flat_map(|each| &each.nodes));
        let (takes_phases, allowance) = (nodes.any(|node| node.operator == "Atan"), 4 * MOST_FOLDED);
        Self {
            options,
            lacking,
            shared,
            folder,
            functions,
            tensors,
            spent,
            largest_constant,
            allowance,
            paid,
            takes_phases,
        }
    }

    /// The plan of the main graph, which takes `inputs`.
    pub fn main(mut self, model: &'file proto::Model, graph: &'file Graph, inputs: &[&'file str]) -> Result<Plan> {
        let opsets = Arc::new(versions(&model.opsets).collect());
        let frame = Frame { opsets, attributes: Arc::default(), prefix: String::new(), depth: 0 };
        let plan = self.graph(graph, inputs, &[], &frame)?;
        let lacking: Vec<_> = self.lacking.into_iter().collect();
        ensure!(lacking.is_empty(), Unsupported: "the model needs what ggml lacks: {}", lacking.join("; "));
        Ok(plan)
    }

    pub fn body(
        &mut self,
        graph: &'file Graph,
        captured: &[(&'file str, Source)],
        frame: &Frame<'file>,
    ) -> Result<Body> {
        let inputs: Vec<_> = graph.inputs.iter().map(|input| &*input.name).collect();
        let outputs = graph.outputs.iter().map(|output| Port::declared(output).ok()).collect();
        Ok(Body { plan: self.graph(graph, &inputs, captured, &frame.deeper()?)?, inputs: inputs.len(), outputs })
    }

    pub fn tensor(&mut self, tensor: &'file proto::Tensor) -> Result<Value> {
        let address = std::ptr::from_ref(tensor).addr();
        if let Some(known) = self.tensors.get(&address) {
            return Ok(known.clone());
        }
        let value = stored::read(tensor, self.folder).map_err(|error| match error.kind() {
            ErrorKind::Unsupported => error,
            _ => error.context(format_args!("tensor '{}'", tensor.name)),
        })?;
        self.largest_constant = self.largest_constant.max(value.elements());
        self.allowance = self.allowance.saturating_add(4 * value.elements());
        if !self.functions.is_empty() {
            self.tensors.insert(address, value.clone());
        }
        Ok(value)
    }

    /// A few bytes of a file can describe a huge constant. Such a one is left for the calls.
    fn affords(&self, constant: &Value) -> bool {
        constant.elements() <= MOST_FOLDED.max(self.largest_constant.saturating_mul(4))
    }

    /// Whether an operator may compute a constant now, and keep it in a form of its own.
    pub fn pays_for(&mut self, constant: &Value) -> bool {
        if !self.paid.contains(&constant.identity()) && self.affords(constant) && constant.elements() <= self.allowance
        {
            self.allowance -= constant.elements();
            self.paid.insert(constant.identity());
        }
        self.paid.contains(&constant.identity()) && self.affords(constant)
    }

    fn spend(&mut self, nodes: usize, entries: usize) -> Result<()> {
        self.spent = [self.spent[0] + nodes, self.spent[1] + entries];
        ensure!(
            self.spent[0] <= MOST_NODES && self.spent[1] <= 4 * MOST_ENTRIES,
            Unsupported: "with its functions inlined, it has more than {MOST_NODES} nodes, or too many attributes and names"
        );
        Ok(())
    }

    fn graph(
        &mut self,
        graph: &'file Graph,
        inputs: &[&'file str],
        captured: &[(&'file str, Source)],
        frame: &Frame<'file>,
    ) -> Result<Plan> {
        self.spend(0, inputs.len() + captured.len() + graph.initializers.len() + graph.outputs.len())?;
        let (mut draft, mut names) = (Draft { slots: inputs.len(), ..Draft::default() }, Names::new());
        for (name, outer) in captured {
            let slot = Source::Slot(draft.slot());
            names.insert(name, if let Source::Slot(_) = outer { slot } else { outer.clone() });
        }
        self.lacking.extend(graph.sparse_initializer.as_ref().map(|_| "sparse initializers".into()));
        for initializer in &graph.initializers {
            let source = match self.tensor(initializer) {
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    self.lacking.insert(error.to_string());
                    Source::Slot(draft.slot())
                }
                value => Source::Constant(value?),
            };
            names.insert(&initializer.name, source);
        }
        names.extend(inputs.iter().enumerate().map(|(slot, &name)| (name, Source::Slot(slot))));
        self.nodes(&graph.nodes, &mut names, &mut draft, frame)?;
        let outputs = graph.outputs.iter().map(|output| source(&names, &output.name)).collect::<Result<Vec<_>>>()?;
        let steps = if self.options.rewrites { filters::fold(draft.steps, &outputs) } else { draft.steps };
        Ok(Plan::new(draft.slots, steps, outputs))
    }

    fn nodes(
        &mut self,
        nodes: &'file [Node],
        names: &mut Names<'file>,
        draft: &mut Draft,
        frame: &Frame<'file>,
    ) -> Result<()> {
        for node in order::sorted(nodes)? {
            let listed = node.attributes.iter().map(|each| 1 + each.ints.len() + each.floats.len() + each.texts.len());
            self.spend(1, node.inputs.len() + node.outputs.len() + listed.sum::<usize>())?;
            let results = self.node(node, names, draft, frame).map_err(|error| match error.kind() {
                ErrorKind::Unsupported => error,
                _ => error.context(format_args!("node '{}' ({})", order::label(node), node.operator)),
            })?;
            // After something that we lack, the rest is still looked through.
            let results = results.unwrap_or_else(|| node.outputs.iter().map(|_| Source::Slot(draft.slot())).collect());
            names.extend(node.outputs.iter().map(String::as_str).zip(results));
        }
        Ok(())
    }

    fn node(
        &mut self,
        node: &'file Node,
        names: &Names<'file>,
        draft: &mut Draft,
        frame: &Frame<'file>,
    ) -> Result<Option<Vec<Source>>> {
        let inputs = node.inputs.iter().map(|name| source(names, name)).collect::<Result<Vec<_>>>()?;
        let resolved = |own: &'file Attribute| match &*own.reference {
            "" => Some((&*own.name, own)),
            reference => Some((&*own.name, *frame.attributes.get(reference)?)),
        };
        let attributes: Vec<_> = node.attributes.iter().filter_map(resolved).collect();
        let (domain, name) = (standard(&node.domain), &node.operator);
        if let Some(&function) = self.functions.get(&[domain, name, &node.overload]) {
            return self.inline(function, node, inputs, attributes, draft, frame).map(Some);
        }
        let opset = *frame.opsets.get(domain).ok_or_else(|| error!(BadFile: "no opset is given for its domain"))?;
        if opset > if domain.is_empty() { NEWEST_OPSET } else { 1 } && ops::has_domain(domain) {
            self.lacking.insert(format!("opset {opset}{}{domain}", if domain.is_empty() { "" } else { " of " }));
        }
        let Some(&(kind, ref arity, build)) = ops::find(domain, name, opset) else {
            self.lacking.insert(format!("the operator {domain}{}{name}", if domain.is_empty() { "" } else { "." }));
            return Ok(None);
        };
        let is_given = |index: usize| inputs.get(index).is_some_and(|input| !matches!(input, Source::Absent));
        ensure!((0..*arity.start()).all(is_given), BadFile: "it needs {} inputs", arity.start());
        let extra = (*arity.end()..inputs.len()).find(|&index| is_given(index));
        let is_narrow =
            |input: &Source| matches!(input, Source::Constant(value) if matches!(value.form(), Some(Form::Narrow)));
        let misreads = inputs.iter().any(is_narrow) && !READERS_OF_NARROW.contains(&kind);

        let captured = order::captures(node).into_iter().map(|name| Ok((name, source(names, name)?)));
        let captured = captured.collect::<Result<Vec<_>>>()?;
        let outputs = &node.outputs;
        let mut setup = Setup { compiler: self, frame, attributes, inputs, captured: &captured, outputs, kind, opset };
        let operator = build(&mut setup)?;
        for (name, _) in std::mem::take(&mut setup.attributes) {
            setup.lacks(format_args!("the attribute {name}"));
        }
        extra.into_iter().for_each(|index| setup.lacks(format_args!("input {index}")));
        if misreads {
            setup.lacks("integers of 4 bits or floats of 8");
        }
        if let Some(index) = (operator.outputs..outputs.len()).find(|&index| setup.has_output(index)) {
            setup.lacks(format_args!("output {index}"));
        }
        let (inputs, label) = (setup.inputs.len(), format!("{}{}", frame.prefix, order::label(node)).into());
        // The subgraphs hold what they need of the constants.
        let passed = captured.iter().map(|(_, source)| source.slot().map_or(Source::Absent, Source::Slot));
        let sources = setup.inputs.into_iter().chain(passed).collect();
        let outputs = outputs.iter().map(|name| (!name.is_empty()).then(|| draft.slot())).collect();
        let step = Step { label, kind, operator, sources, inputs, outputs, rewrite: None };
        // A loop may never end, and loading must.
        let has_body = node.attributes.iter().any(|attribute| attribute.graph.is_some());
        if !has_body && let Some(results) = self.folded(&step) {
            return Ok(Some(results.into_iter().map(Source::Constant).collect()));
        }
        let results = step.outputs.iter().map(|slot| slot.map_or(Source::Absent, Source::Slot)).collect();
        draft.steps.push(step);
        Ok(Some(results))
    }

    /// The results of a step whose inputs are constant. They are lazy, and keep their values from their first use on.
    fn folded(&self, step: &Step) -> Option<Vec<Value>> {
        let pass = Pass::new(Stage::Loading, self.options.rewrites);
        let is_ready = |source: &Source| match source {
            Source::Constant(value) => self.affords(value),
            Source::Absent => true,
            Source::Slot(_) => false,
        };
        let results =
            (self.lacking.is_empty() && step.sources.iter().all(is_ready)).then(|| step.run(&[], &pass).ok())??;
        // In these, each element of the result may read a whole input.
        let is_heavy =
            ["Attention", "Conv", "Einsum", "Gemm", "MatMul", "Pool"].iter().any(|word| step.kind.contains(word));
        let input = step.sources.iter().filter_map(Source::constant).map(Value::elements).max().unwrap_or(0);
        let is_quick = |result: &Value| result.elements().saturating_mul(input) <= 256 * MOST_FOLDED;
        (!is_heavy || results.iter().all(is_quick)).then_some(results)
    }

    fn inline(
        &mut self,
        function: &'file Function,
        node: &'file Node,
        inputs: Vec<Source>,
        given: Vec<(&'file str, &'file Attribute)>,
        draft: &mut Draft,
        frame: &Frame<'file>,
    ) -> Result<Vec<Source>> {
        let fits = inputs.len() <= function.inputs.len() && node.outputs.len() <= function.outputs.len();
        ensure!(fits, BadFile: "it has more inputs or outputs than its function");
        let lists = [function.inputs.len(), function.attributes.len(), function.defaults.len(), function.opsets.len()];
        self.spend(0, lists.iter().sum::<usize>() + frame.opsets.len() + frame.prefix.len() / 8)?;
        let mut attributes: HashMap<_, _> = function.defaults.iter().map(|each| (&*each.name, each)).collect();
        let known: BTreeSet<_> =
            function.attributes.iter().map(String::as_str).chain(attributes.keys().copied()).collect();
        for (name, attribute) in given {
            ensure!(known.contains(name), BadFile: "its function has no attribute {name}");
            ensure!(attribute.graph.is_none(), Unsupported: "the function {} takes a graph", function.name);
            attributes.insert(name, attribute);
        }
        let outer = frame.opsets.iter().map(|(&domain, &version)| (domain, version));
        let frame = Frame {
            opsets: Arc::new(outer.chain(versions(&function.opsets)).collect()),
            attributes: attributes.into(),
            prefix: format!("{}{}/", frame.prefix, order::label(node)),
            ..frame.deeper()?
        };
        let arguments = inputs.into_iter().chain(std::iter::repeat(Source::Absent));
        let mut names: Names = function.inputs.iter().map(String::as_str).zip(arguments).collect();
        self.nodes(&function.nodes, &mut names, draft, &frame)?;
        function.outputs[..node.outputs.len()].iter().map(|name| source(&names, name)).collect()
    }
}
