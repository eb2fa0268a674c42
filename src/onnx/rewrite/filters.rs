//! Folds what scales and shifts the channels after a convolution, such as a batch norm, into its filters and its bias.
//!
//! This one changes the steps while they are compiled, so that the model keeps only the new filters.

use std::collections::HashMap;

use crate::lazy::Tensor;
use crate::onnx::plan::{Source, Step};
use crate::onnx::value::Value;

/// The vectors by which a step scales and shifts the channels of a tensor with so many axes.
fn affine(step: &Step, channels: usize, axes: usize) -> Option<[Option<Tensor>; 2]> {
    if let Some(vectors) = &step.operator.affine {
        return vectors.iter().all(|vector| vector.shape() == [channels]).then(|| vectors.clone().map(Some));
    }
    let constant = step.sources.iter().find_map(Source::constant).filter(|_| matches!(step.kind, "Mul" | "Add"))?;
    let along_channels = constant.shape().len().checked_sub(axes - 1).map(|axis| constant.shape()[axis]);
    let fits = along_channels == Some(channels) && constant.elements() == channels && constant.axes() <= axes;
    let vector = constant.tensor().ok().filter(|_| fits && constant.dtype().is_real())?.reshape([channels]).ok();
    Some(if step.kind == "Mul" { [Some(vector?), None] } else { [None, Some(vector?)] })
}

/// Lets `conv` do what `next` does, if it can.
fn absorb(conv: &mut Step, next: &Step) -> Option<()> {
    let weight = conv.sources[1].constant().filter(|weight| weight.axes() > 2)?;
    let (channels, dtype, mut filters) = (weight.shape()[0], weight.dtype(), weight.tensor().ok()?.clone());
    let mut bias = match conv.sources.get(2) {
        None | Some(Source::Absent) => Tensor::zeros(&[channels]).ok()?,
        Some(bias) => bias.constant().filter(|bias| bias.shape() == [channels])?.tensor().ok()?.clone(),
    };
    let [scale, shift] = affine(next, channels, weight.axes())?;
    if let Some(scale) = scale {
        filters = (&filters * scale.reshape([vec![channels], vec![1; filters.axes() - 1]].concat())).ok()?;
        (bias, conv.rewrite) = ((bias * scale).ok()?, Some("batch_norm"));
    }
    let bias = shift.map_or(Ok(bias.clone()), |shift| &bias + shift).ok()?;
    let [filters, bias] = [filters, bias].map(|each| Value::typed(each, dtype).ok().map(Source::Constant));
    conv.sources = vec![conv.sources[0].clone(), filters?, bias?];
    (conv.inputs, conv.outputs) = (3, next.outputs.clone());
    Some(())
}

pub fn fold(steps: Vec<Step>, outputs: &[Source]) -> Vec<Step> {
    let mut readers = HashMap::<usize, usize>::new();
    for slot in steps.iter().flat_map(|step| &step.sources).chain(outputs).filter_map(Source::slot) {
        *readers.entry(slot).or_default() += 1;
    }
    // The convolutions whose results have one reader, by their slots.
    let (mut kept, mut open) = (Vec::<Step>::new(), HashMap::<usize, usize>::new());
    for step in steps {
        let conv = step.sources.iter().find_map(|source| open.remove(&source.slot()?));
        let place = conv.filter(|&conv| absorb(&mut kept[conv], &step).is_some()).unwrap_or_else(|| {
            kept.push(step);
            kept.len() - 1
        });
        if let ("Conv", &[Some(slot)]) = (kept[place].kind, &kept[place].outputs[..])
            && readers.get(&slot) == Some(&1)
        {
            open.insert(slot, place);
        }
    }
    kept
}
