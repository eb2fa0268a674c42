//! A compiled graph, and its interpreter.

use std::sync::Arc;

use super::Port;
use super::call::{Call, Operator, Pass};
use super::stored::check_size;
use super::value::Value;
use crate::error::Result;
use crate::lazy::labelled;

#[derive(Clone)]
pub enum Source {
    /// An optional input that is left out.
    Absent,
    Constant(Value),
    Slot(usize),
}

impl Source {
    pub fn constant(&self) -> Option<&Value> {
        if let Self::Constant(value) = self { Some(value) } else { None }
    }

    pub fn slot(&self) -> Option<usize> {
        if let Self::Slot(slot) = self { Some(*slot) } else { None }
    }

    fn value(&self, slots: &[Option<Value>]) -> Option<Value> {
        match self {
            Self::Absent => None,
            Self::Constant(value) => Some(value.clone()),
            Self::Slot(slot) => slots[*slot].clone(),
        }
    }
}

pub struct Step {
    /// The node's name, or else that of its first output.
    pub label: Arc<str>,
    pub kind: &'static str,
    pub operator: Operator,
    /// The node's inputs, and then what its subgraphs capture.
    pub sources: Vec<Source>,
    pub inputs: usize,
    pub outputs: Vec<Option<usize>>,
    /// The rewrite that made it, if one did.
    pub rewrite: Option<&'static str>,
}

impl Step {
    pub fn run(&self, slots: &[Option<Value>], pass: &Pass) -> Result<Vec<Value>> {
        let values: Vec<_> = self.sources.iter().map(|source| source.value(slots)).collect();
        let (inputs, captured) = values.split_at(self.inputs);
        self.rewrite.into_iter().for_each(|rewrite| pass.count(rewrite));
        let compute = || {
            let results = (self.operator.function)(&Call { inputs, captured, pass })?;
            let missing = self.outputs.iter().skip(results.len()).position(Option::is_some);
            ensure!(missing.is_none(), "it gives only {} outputs", results.len());
            results.iter().try_for_each(|result| check_size(result.shape())).map(|()| results)
        };
        labelled(self.label.clone(), compute)
            .map_err(|error| error.context(format_args!("node '{}' ({})", self.label, self.kind)))
    }
}

/// Its inputs are the first slots.
pub struct Plan {
    slots: usize,
    /// With each, the slots that it is the last to use.
    steps: Vec<(Step, Vec<usize>)>,
    outputs: Vec<Source>,
}

impl Plan {
    /// Leaves out the steps that no output needs.
    pub fn new(slots: usize, steps: Vec<Step>, outputs: Vec<Source>) -> Self {
        let (mut is_needed, mut kept) = (vec![false; slots], Vec::new());
        outputs.iter().filter_map(Source::slot).for_each(|slot| is_needed[slot] = true);
        for mut step in steps.into_iter().rev() {
            step.outputs.iter_mut().for_each(|output| *output = output.filter(|&slot| is_needed[slot]));
            if step.outputs.iter().any(Option::is_some) {
                let read = step.sources.iter().filter_map(Source::slot);
                let last_read = read.filter(|&slot| !std::mem::replace(&mut is_needed[slot], true)).collect();
                kept.push((step, last_read));
            }
        }
        kept.reverse();
        Self { slots, steps: kept, outputs }
    }

    /// Each value is dropped after its last use, since a computation on the way keeps whatever is still held.
    pub fn run(&self, inputs: impl IntoIterator<Item = Option<Value>>, pass: &Pass) -> Result<Vec<Value>> {
        let mut slots: Vec<_> = inputs.into_iter().collect();
        slots.resize(self.slots, None);
        for (step, last_read) in &self.steps {
            for (result, slot) in step.run(&slots, pass)?.into_iter().zip(&step.outputs) {
                if let Some(slot) = *slot {
                    slots[slot] = Some(result);
                }
            }
            last_read.iter().for_each(|&slot| slots[slot] = None);
        }
        let output = |source: &Source| source.value(&slots).ok_or_else(|| error!("an output of a graph is missing"));
        self.outputs.iter().map(output).collect()
    }
}

/// A subgraph. Its plan takes its own inputs, and then what its node captures.
pub struct Body {
    pub plan: Plan,
    pub inputs: usize,
    /// As they are declared, if they are tensors.
    pub outputs: Vec<Option<Port>>,
}

impl Body {
    pub fn run(&self, inputs: Vec<Value>, call: &Call) -> Result<Vec<Value>> {
        ensure!(inputs.len() == self.inputs, "the subgraph takes {} inputs, not {}", self.inputs, inputs.len());
        self.plan.run(inputs.into_iter().map(Some).chain(call.captured.iter().cloned()), call.pass)
    }
}
