//! Matrix products.

use std::collections::BTreeMap;

use super::arithmetic::refuse_u64;
use super::index::inverse;
use super::node::blame;
use super::op::Op;
use super::shape::joint_shape;
use super::{DType, Tensor};
use crate::error::Result;
use crate::layers::Reduction;

/// # Products
impl Tensor {
    /// NumPy's `@`: the last two axes are matrices, and the others broadcast. A product of integers is exact.
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        let mismatch = |cause: &str| blame("matmul", &[self, other], error!("{cause}"));
        refuse_u64("matmul", &[self, other])?;
        let Some((&inner, outer)) = self.shape().split_last().filter(|_| other.axes() > 0) else {
            return Err(mismatch("a scalar is no matrix"));
        };
        if inner != other.shape()[other.axes().saturating_sub(2)] {
            return Err(mismatch("the first must have as many columns as the second has rows"));
        }
        let (own_batch, rows) = outer.split_at(outer.len().saturating_sub(1));
        let (other_batch, columns) = match other.shape() {
            [batch @ .., _, columns] => (batch, &[*columns][..]),
            _ => Default::default(),
        };
        let batch = joint_shape(own_batch, other_batch);
        let batch = batch.ok_or_else(|| mismatch("the axes before the matrices do not broadcast"))?;
        let a = self.with_axes(self.axes().max(2))?;
        let b = if other.axes() == 1 { other.with_axes(2)?.transpose(0, 1)? } else { other.clone() };
        let is_one_matrix = |batch: &[usize]| batch.iter().all(|&len| len == 1);
        let product = if !a.dtype().is_real() && !b.dtype().is_real() {
            let dtype = Some(a.dtype().joined(b.dtype())).filter(|&dtype| dtype != DType::BOOL).unwrap_or(DType::I64);
            let terms = (a.astype(DType::I64)?.expand_dims(-1)? * b.expand_dims(-3)?)?;
            terms.sum(-2)?.astype(dtype)?
        } else if is_one_matrix(own_batch)
            && (!is_one_matrix(other_batch) || a.dtype().is_quantized() && !b.dtype().is_quantized())
        {
            // The one matrix, or the quantized one, serves as the weights.
            let weights = a.with_shape(&a.shape()[a.axes() - 2..])?.transpose(0, 1)?;
            b.transpose(-1, -2)?.product(&weights)?.transpose(-1, -2)?
        } else if is_one_matrix(other_batch) {
            a.product(&b.with_shape(&b.shape()[b.axes() - 2..])?)?
        } else {
            a.with_axes(batch.len() + 2)?.stacked_product(&b.with_axes(batch.len() + 2)?, &batch)?
        };
        product.with_shape(&[&batch, rows, columns].concat())
    }

    /// An axis of `batch` that only one operand has joins that one's rows or columns. So the other is not repeated, and neither is
    /// its gradient.
    fn stacked_product(&self, other: &Self, batch: &[usize]) -> Result<Self> {
        let (rows, columns, count) = (batch.len(), batch.len() + 1, batch.len());
        let only_in = |has: &Self, lacks: &Self| -> Vec<_> {
            (0..count).filter(|&axis| has.shape()[axis] != 1 && lacks.shape()[axis] == 1).collect()
        };
        // Quantized blocks cannot be rearranged.
        let (own, theirs) =
            (only_in(self, other), if other.dtype().is_quantized() { vec![] } else { only_in(other, self) });
        let shared: Vec<_> = (0..count).filter(|axis| !own.contains(axis) && !theirs.contains(axis)).collect();
        let lengths = [batch, &[self.shape()[rows], other.shape()[columns]]].concat();
        let lengths_of = |axes: &[usize]| axes.iter().map(|&axis| lengths[axis]).collect::<Vec<_>>();
        let (stack, depth) = (lengths_of(&shared), self.shape()[columns]);
        let [left, right] = [(&own, rows), (&theirs, columns)].map(|(axes, last)| [&axes[..], &[last]].concat());
        let [height, width] = [&left, &right].map(|axes| lengths_of(axes).iter().product());
        let a = self.in_order(&[&shared[..], &theirs, &left, &[columns]].concat())?;
        let a = a.with_shape(&[&a.shape()[..shared.len()], &[height, depth]].concat())?;
        let b = if theirs.is_empty() {
            other.clone()
        } else {
            other.in_order(&[&shared[..], &own, &[rows], &right].concat())?
        };
        let product = a
            .broadcast_to(&[&stack[..], &[height, depth]].concat())?
            .product(&b.with_shape(&[&stack[..], &[depth, width]].concat())?)?;
        let order = [shared, left, right].concat();
        product.with_shape(&lengths_of(&order))?.in_order(&inverse(&order))
    }

    /// The operands are as `Op::Matmul` takes them.
    pub(super) fn product(&self, other: &Self) -> Result<Self> {
        let shape = [&self.shape()[..self.axes() - 1], &other.shape()[other.axes() - 1..]].concat();
        Self::derive(Op::Matmul, &[self, other], DType::F32, shape)
    }

    /// Multiplies each token by the experts that `ids` name for it. The weights are `[experts, outputs, inputs]`, and `ids` is
    /// `[..., used]`. This tensor is `[..., inputs]`, or `[..., used, inputs]`. The result is `[..., used, outputs]`.
    pub fn experts(&self, weights: &Self, ids: &Self) -> Result<Self> {
        let refusal = |cause: &str| blame("experts", &[self, weights, ids], error!("{cause}"));
        let (&[count, outputs, inputs], Some((&used, tokens))) = (weights.shape(), ids.shape().split_last()) else {
            return Err(refusal("the weights must be [experts, outputs, inputs], and the ids [..., used]"));
        };
        let rows = match self.shape().strip_prefix(tokens) {
            Some(&[len]) if len == inputs => 1,
            Some(&[rows, len]) if len == inputs && (rows == used || rows == 1) => rows,
            _ => {
                return Err(refusal(
                    "the input must be [..., inputs] or [..., used, inputs], with the ids' first axes",
                ));
            }
        };
        let token_count = tokens.iter().product();
        let checked = ids.positions_in(count, false, None, format_args!("the experts of {weights:?}"))?;
        let sources =
            [weights, &self.with_shape(&[token_count, rows, inputs])?, &checked.with_shape(&[token_count, used])?];
        Self::derive(Op::Experts, &sources, DType::F32, vec![token_count, used, outputs])?
            .with_shape(&[ids.shape(), &[outputs]].concat())
    }

    /// NumPy's `einsum`, as in `"bhqd,bhkd->bhqk"`. The operands are multiplied from left to right.
    pub fn einsum(equation: &str, operands: &[&Self]) -> Result<Self> {
        let contract = || {
            let (mut terms, output) = parse(equation, operands)?;
            let mut result = terms.remove(0).on_diagonals()?;
            while !terms.is_empty() {
                let next = terms.remove(0).on_diagonals()?;
                let is_needed =
                    |label: &Label| output.contains(label) || terms.iter().any(|term| term.labels.contains(label));
                result = result.times(next, is_needed)?;
            }
            result.summed(|label| output.contains(label))?.arranged(&output)
        };
        contract().map_err(|error| blame(&format!("einsum {equation:?}"), operands, error))
    }
}

/// A letter, or a negative number for an axis that an ellipsis covers, counted from the last.
type Label = i32;

struct Term {
    tensor: Tensor,
    labels: Vec<Label>,
}

/// The labels of one side of an equation, whose ellipsis covers so many axes.
fn labels_of(text: &str, covered: impl FnOnce(usize) -> Option<usize>) -> Result<Vec<Label>> {
    let (before, after) = text.split_once("...").unwrap_or((text, ""));
    let is_letters = before.chars().chain(after.chars()).all(|letter| letter.is_ascii_alphabetic());
    ensure!(is_letters, "{text:?} must consist of letters and at most one ellipsis");
    let covered = if before.len() == text.len() { 0 } else { covered(before.len() + after.len()).unwrap_or(0) };
    Ok(before.bytes().map(Label::from).chain(-(covered as Label)..0).chain(after.bytes().map(Label::from)).collect())
}

fn parse(equation: &str, operands: &[&Tensor]) -> Result<(Vec<Term>, Vec<Label>)> {
    let equation: String = equation.split_whitespace().collect();
    let (inputs, output) =
        equation.split_once("->").map_or((&*equation, None), |(inputs, output)| (inputs, Some(output)));
    ensure!(inputs.split(',').count() == operands.len(), "it must have a term for each operand");
    let (mut terms, mut seen) = (Vec::new(), BTreeMap::<Label, (usize, usize)>::new());
    for (text, &tensor) in inputs.split(',').zip(operands) {
        let labels = labels_of(text, |letters| tensor.axes().checked_sub(letters))?;
        ensure!(labels.len() == tensor.axes(), "{text:?} must name each axis of {tensor:?}");
        for (&label, &len) in labels.iter().zip(tensor.shape()) {
            let (count, known) = seen.entry(label).or_insert((0, 1));
            ensure!(
                len == *known || len == 1 || *known == 1,
                "an axis of {text:?} has the length {len}, and elsewhere {known}"
            );
            (*count, *known) = (*count + 1, if len == 1 { *known } else { len });
        }
        terms.push(Term { tensor: tensor.current(), labels });
    }
    let output = match output {
        Some(text) => labels_of(text, |_| Some(seen.range(..0).count()))?,
        None => seen.iter().filter(|&(&label, &(count, _))| label < 0 || count == 1).map(|(&label, _)| label).collect(),
    };
    let is_sound =
        output.iter().enumerate().all(|(at, label)| seen.contains_key(label) && !output[..at].contains(label));
    ensure!(is_sound, "each letter of the result must stand there once, and in some operand");
    Ok((terms, output))
}

impl Term {
    fn len_of(&self, label: Label) -> usize {
        self.labels.iter().position(|&own| own == label).map_or(1, |axis| self.tensor.shape()[axis])
    }

    /// With an axis for each of `labels`, which include its own. Those that it lacks have a length of 1.
    fn arranged(&self, labels: &[Label]) -> Result<Tensor> {
        let order: Vec<_> = labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect();
        self.tensor.in_order(&order)?.with_shape(&labels.iter().map(|&label| self.len_of(label)).collect::<Vec<_>>())
    }

    /// Leaves one axis for a label that stands twice.
    fn on_diagonals(self) -> Result<Self> {
        let Self { tensor, labels } = &self;
        let twice = (0..labels.len())
            .find_map(|second| Some([labels[..second].iter().position(|&own| own == labels[second])?, second]));
        let Some(pair) = twice else { return Ok(self) };
        let (len, rest): (_, Vec<_>) =
            (tensor.shape()[pair[0]], (0..labels.len()).filter(|axis| !pair.contains(axis)).collect());
        ensure!(len == tensor.shape()[pair[1]], "the axes of a diagonal must have the same length");
        let positions = Tensor::arange(0..len)?;
        let tensor = tensor.in_order(&[&pair[..], &rest].concat())?.gathered(0, &[positions.clone(), positions])?;
        Self { tensor, labels: pair[..1].iter().chain(&rest).map(|&axis| labels[axis]).collect() }.on_diagonals()
    }

    fn summed(self, is_kept: impl Fn(&Label) -> bool) -> Result<Self> {
        let axes: Vec<_> = (0..).zip(&self.labels).filter(|(_, label)| !is_kept(label)).map(|(axis, _)| axis).collect();
        if axes.is_empty() {
            return Ok(self);
        }
        let own = self.tensor.dtype();
        let sum = self.tensor.reduce(Reduction::Sum, Some(&axes), false)?;
        Ok(Self {
            tensor: if own.is_real() { sum } else { sum.astype(own)? },
            labels: self.labels.into_iter().filter(is_kept).collect(),
        })
    }

    fn times(self, other: Self, is_needed: impl Fn(&Label) -> bool) -> Result<Self> {
        // A label that only one side really has can be summed there.
        let is_shared =
            |label: &Label| [&self, &other].iter().all(|term| term.labels.contains(label) && term.len_of(*label) != 1);
        let inner: Vec<_> = self.labels.iter().copied().filter(|label| is_shared(label) && !is_needed(label)).collect();
        let [a, b] = [self, other].map(|term| term.summed(|label| is_needed(label) || inner.contains(label)));
        let (a, b) = (a?, b?);
        let (batch, rows): (Vec<Label>, Vec<_>) =
            a.labels.iter().filter(|label| is_needed(label)).partition(|label| b.labels.contains(label));
        let columns: Vec<_> = b.labels.iter().copied().filter(|label| !a.labels.contains(label)).collect();
        let labels = [&batch[..], &rows, &columns].concat();
        if inner.is_empty() {
            return Ok(Self { tensor: (a.arranged(&labels)? * b.arranged(&labels)?)?, labels });
        }
        let lengths =
            |term: &Self, labels: &[Label]| labels.iter().map(|&label| term.len_of(label)).collect::<Vec<_>>();
        let matrices = |term: &Self, sides: [&[Label]; 2]| {
            let shape =
                [lengths(term, &batch), sides.map(|side| lengths(term, side).iter().product()).to_vec()].concat();
            term.arranged(&[&batch, sides[0], sides[1]].concat())?.with_shape(&shape)
        };
        let product = matrices(&a, [&rows, &inner])?.matmul(&matrices(&b, [&inner, &columns])?)?;
        let shape = [&product.shape()[..batch.len()], &lengths(&a, &rows), &lengths(&b, &columns)].concat();
        Ok(Self { tensor: product.with_shape(&shape)?, labels })
    }
}
