//! The operators, a file for each family. Each lists its own in `OPERATORS`.

mod activations;
mod arithmetic;
mod attention;
mod control;
mod convolutions;
mod create;
mod detection;
mod fused_attention;
mod indexing;
mod losses;
mod norms;
mod pools;
mod products;
mod quantization;
mod quantized_products;
mod quantized_tables;
mod recurrent;
mod reductions;
mod resize;
mod sampling;
mod sequences;
mod shapes;
mod signals;
mod slices;
mod types;
mod windows;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use super::call::Operator;
use super::setup::Setup;
use crate::error::Result;
use crate::lazy::Tensor;

/// A name, how many inputs it needs and takes, and what reads its attributes.
pub type Entry = (&'static str, RangeInclusive<usize>, fn(&mut Setup) -> Result<Operator>);

/// For an operator that takes any number of inputs.
const MANY: usize = usize::MAX;
/// ONNX Runtime's own operators.
const MICROSOFT: &str = "com.microsoft";
/// Before opset 7 these meant something else, which no attribute shows.
const CHANGED_IN_7: [&str; 7] = ["Dropout", "GRU", "LSTM", "PRelu", "RNN", "Selu", "Split"];

const FAMILIES: &[(&str, &[Entry])] = &[
    ("", activations::OPERATORS),
    (MICROSOFT, activations::MICROSOFT),
    ("", arithmetic::OPERATORS),
    ("", attention::OPERATORS),
    ("", control::OPERATORS),
    ("", convolutions::OPERATORS),
    (MICROSOFT, convolutions::MICROSOFT),
    ("", create::OPERATORS),
    ("", detection::OPERATORS),
    (MICROSOFT, fused_attention::MICROSOFT),
    ("", indexing::OPERATORS),
    ("", losses::OPERATORS),
    ("", norms::OPERATORS),
    (MICROSOFT, norms::MICROSOFT),
    ("", pools::OPERATORS),
    ("", products::OPERATORS),
    (MICROSOFT, products::MICROSOFT),
    ("", quantization::OPERATORS),
    (MICROSOFT, quantization::MICROSOFT),
    ("", quantized_products::OPERATORS),
    (MICROSOFT, quantized_products::MICROSOFT),
    (MICROSOFT, quantized_tables::MICROSOFT),
    ("", recurrent::OPERATORS),
    ("", reductions::OPERATORS),
    ("", resize::OPERATORS),
    ("", sampling::OPERATORS),
    ("", sequences::OPERATORS),
    ("", shapes::OPERATORS),
    ("", signals::OPERATORS),
    ("", slices::OPERATORS),
    ("", types::OPERATORS),
];

fn all() -> impl Iterator<Item = (&'static str, &'static Entry)> {
    FAMILIES.iter().flat_map(|&(domain, entries)| entries.iter().map(move |entry| (domain, entry)))
}

pub fn has_domain(domain: &str) -> bool {
    domain.is_empty() || domain == MICROSOFT
}

pub fn find(domain: &str, name: &str, opset: i64) -> Option<&'static Entry> {
    static BY_NAME: LazyLock<HashMap<[&str; 2], &Entry>> =
        LazyLock::new(|| all().map(|(domain, entry)| ([domain, entry.0], entry)).collect());
    let is_outdated = domain.is_empty() && opset < 7 && CHANGED_IN_7.contains(&name);
    BY_NAME.get(&[domain, name]).copied().filter(|_| !is_outdated)
}

/// An axis for a tensor's methods, which check it.
fn axis(number: i64) -> isize {
    number.try_into().unwrap_or(isize::MAX)
}

/// Adds a term, if there is one.
fn plus(x: Tensor, term: Option<&Tensor>) -> Result<Tensor> {
    term.map_or(Ok(x.clone()), |term| &x + term)
}
