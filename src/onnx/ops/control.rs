//! Branches and loops.

use super::shapes::joined;
use super::{Entry, MANY, axis};
use crate::error::Result;
use crate::lazy::{DType, Index, Tensor};
use crate::onnx::Length;
use crate::onnx::call::{Call, Operator, Stage, several};
use crate::onnx::plan::Body;
use crate::onnx::setup::Setup;
use crate::onnx::value::{Value, position};

pub const OPERATORS: &[Entry] = &[("If", 1..=1, branch), ("Loop", 0..=MANY, repeat), ("Scan", 0..=MANY, scan)];

/// After so many iterations their results are computed, which keeps the graphs small.
const ITERATIONS_AT_ONCE: usize = 64;

fn branch(node: &mut Setup) -> Result<Operator> {
    let bodies = [node.body("else_branch")?, node.body("then_branch")?];
    let outputs = node.output_count();
    ensure!(bodies.iter().all(|body| body.outputs.len() == outputs), BadFile: "each branch must have {outputs} outputs");
    several(outputs, move |call| bodies[usize::from(call.int(0)? != 0)].run(Vec::new(), call))
}

/// The values that a loop carries along, and those that it collects.
struct Progress {
    carried: Vec<Value>,
    collected: Vec<Vec<Value>>,
    iterations: usize,
}

impl Progress {
    fn new(carried: Vec<&Value>, outputs: usize) -> Self {
        let collected = vec![Vec::new(); outputs - carried.len()];
        Self { carried: carried.into_iter().cloned().collect(), collected, iterations: 0 }
    }

    fn advance(&mut self, call: &Call, count: usize, mut results: Vec<Value>) -> Result<()> {
        self.collected.iter_mut().zip(results.drain(count..)).for_each(|(list, result)| list.push(result.bare()));
        (self.carried, self.iterations) = (results.iter().map(Value::bare).collect(), self.iterations + 1);
        call.pass.iterate(1)?;
        if self.iterations.is_multiple_of(ITERATIONS_AT_ONCE) {
            ensure!(call.pass.stage == Stage::Calling, "a long loop is not unrolled");
            let recent = self.collected.iter().flat_map(|list| list.iter().rev().take(ITERATIONS_AT_ONCE));
            let lazy = self.carried.iter().chain(recent).filter(|value| value.small().is_none());
            Tensor::eval(
                &lazy.filter_map(|value| value.tensor().ok()).filter(|each| !each.is_traced()).collect::<Vec<_>>(),
            )?;
        }
        Ok(())
    }
}

pub fn stacked(parts: &[Value], along: i64) -> Result<Value> {
    let expanded = |part: &Value| {
        let place =
            position(along, part.axes() + 1).ok_or_else(|| error!(OutOfRange: "the result has no axis {along}"))?;
        part.tensor().and_then(|_| part.reshaped(&[&part.shape()[..place], &[1], &part.shape()[place..]].concat()))
    };
    joined(&parts.iter().map(expanded).collect::<Result<Vec<_>>>()?.iter().collect::<Vec<_>>(), along)
}

/// What the iterations gave as an output of `body`. If there were none, only its declaration tells the type and shape.
fn collected(parts: &[Value], along: i64, body: &Body, output: usize) -> Result<Value> {
    if !parts.is_empty() {
        return stacked(parts, along);
    }
    let port =
        body.outputs[output].as_ref().and_then(|port| Some((port.dtype?, port.shape.clone().unwrap_or_default())));
    let (dtype, lengths) =
        port.ok_or_else(|| error!("it did not iterate, and output {output} of its body has no type"))?;
    let shape: Vec<_> = lengths.iter().map(|length| if let Length::Fixed(len) = length { *len } else { 0 }).collect();
    Value::typed(Tensor::zeros(&shape)?.expand_dims(axis(along))?.narrow(axis(along), 0..0)?, dtype)
}

fn repeat(node: &mut Setup) -> Result<Operator> {
    let (body, count) = (node.body("body")?, node.input_count().saturating_sub(2));
    ensure!(body.inputs == count + 2 && body.outputs.len() > count, BadFile: "its body must carry {count} values");
    several(body.outputs.len() - 1, move |call| {
        let (most, mut progress) =
            (call.maybe_int(0)?.unwrap_or(i64::MAX), Progress::new(call.values(2)?, body.outputs.len() - 1));
        let mut condition =
            call.maybe(1).map_or_else(|| Ok(Value::scalar(DType::BOOL, 1)), |given| given.reshaped(&[]))?;
        while (progress.iterations as i64) < most && (call.maybe(1).is_none() || condition.ints()? != [0]) {
            let counters = vec![Value::scalar(DType::I64, progress.iterations as i64), condition];
            let mut results = body.run([counters, std::mem::take(&mut progress.carried)].concat(), call)?;
            condition = results.remove(0).reshaped(&[])?;
            progress.advance(call, count, results)?;
        }
        let lists = (1 + count..).zip(&progress.collected).map(|(output, parts)| collected(parts, 0, &body, output));
        progress.carried.iter().cloned().map(Ok).chain(lists).collect()
    })
}

fn scan(node: &mut Setup) -> Result<Operator> {
    let (body, scanned) = (node.body("body")?, node.count("num_scan_inputs", None)?);
    if node.opset < 9 {
        node.lacks("opset 8");
        return several(usize::MAX, |_| Ok(Vec::new()));
    }
    let count = node.input_count().checked_sub(scanned);
    let count = count.filter(|&count| body.inputs == count + scanned && body.outputs.len() >= count);
    let count = count.ok_or_else(|| error!(BadFile: "its inputs do not fit its body"))?;
    let mut list = |name: &str, len: usize| {
        let list = node.ints(name)?.unwrap_or_else(|| vec![0; len]);
        ensure!(list.len() == len, BadFile: "the attribute {name} must have {len} numbers");
        Ok(list)
    };
    let (input_axes, input_turns) = (list("scan_input_axes", scanned)?, list("scan_input_directions", scanned)?);
    let lists = body.outputs.len() - count;
    let (output_axes, output_turns) = (list("scan_output_axes", lists)?, list("scan_output_directions", lists)?);
    several(body.outputs.len(), move |call| {
        let mut carried = call.values(0)?;
        let (inputs, mut progress) = (carried.split_off(count), Progress::new(carried, body.outputs.len()));
        let axes = inputs.iter().zip(&input_axes).map(|(input, &axis)| input.axis(axis)).collect::<Result<Vec<_>>>()?;
        let len = inputs[0].shape()[axes[0]];
        let agree = inputs.iter().zip(&axes).all(|(input, &axis)| input.shape()[axis] == len);
        ensure!(agree, "{inputs:?} must have the same number of steps");
        for step in 0..len {
            let mut arguments = std::mem::take(&mut progress.carried);
            for (index, input) in inputs.iter().enumerate() {
                let at = Index::from(if input_turns[index] == 0 { step } else { len - 1 - step });
                let slice = input.tensor()?.slice([vec![Index::from(..); axes[index]], vec![at]].concat())?;
                arguments.push(Value::typed(slice, input.dtype())?);
            }
            progress.advance(call, count, body.run(arguments, call)?)?;
        }
        for (index, parts) in progress.collected.iter_mut().enumerate() {
            if output_turns[index] != 0 {
                parts.reverse();
            }
            progress.carried.push(collected(parts, output_axes[index], &body, count + index)?);
        }
        Ok(progress.carried)
    })
}
