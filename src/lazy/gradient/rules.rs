//! The rule of each primitive.

use super::{Step, Term};
use crate::array::Span;
use crate::array::indexing::Update;
use crate::error::Result;
use crate::layers::Reduction;
use crate::lazy::index::inverse;
use crate::lazy::op::{Op, Rule, View};
use crate::lazy::{DType, Keep, Tensor};

impl Step<'_> {
    pub(super) fn apply(&mut self, op: &Op) -> Result<()> {
        let Self { sources, result: y, slope, .. } = *self;
        let x = &sources[0];
        match op {
            Op::Cast if y.dtype().is_quantized() => {
                bail!(Unsupported: "no gradient flows through a conversion to {}", y.dtype())
            }
            Op::Cast | Op::View(View::Broadcast | View::Decode) | Op::Alias(Rule::Checkpoint(_)) => {
                self.give(0, || Ok(slope.clone()))
            }
            Op::View(View::Reshape) => self.give(0, || slope.with_shape(x.shape())),
            Op::View(View::Permute(order)) => self.give(0, || slope.in_order(&inverse(order))),
            Op::View(View::Slice(spans)) => self.add(0, Term::Slice(spans.clone(), slope.clone())),
            Op::Unary(function) => self.unary(*function),
            Op::Binary(function) => self.binary(*function),
            Op::Clip([least, most]) => self.chain(0, || x.greater_equal(*least)?.and(x.less_equal(*most))),
            Op::Select => self.give(1, || x.select(slope, 0.0)).and_then(|()| self.give(2, || x.select(0.0, slope))),
            Op::Reduce(reduction, is_reduced) => self.give(0, || reduced(*reduction, is_reduced, x, y, slope)),
            Op::Cumsum => self.give(0, || slope.flip(-1)?.cumsum(-1)?.flip(-1)),
            Op::Softmax => self.give(0, || y * (slope - (slope * y)?.sum(Keep(-1)))),
            Op::Fft { inverse } => self.give(0, || slope.unscaled_fft(!inverse)),
            Op::Concat(axis) => (0..sources.len())
                .try_fold(0, |start, source| {
                    let len = sources[source].shape()[*axis];
                    self.give(source, || slope.along_span(*axis, Span::from(start), len)).map(|()| start + len)
                })
                .map(drop),
            Op::Paste { regions, adds: false } => {
                let (spans, part) = (&regions[0], sources[1].shape());
                self.give(0, || slope.pasted(spans.clone(), &Tensor::zeros(part)?))?;
                self.give(1, || slope.spanned(spans.clone(), part.to_vec()))
            }
            Op::Gather { outer } => {
                self.add(0, Term::Listed { outer: *outer, lists: sources[1..].to_vec(), values: slope.clone() })
            }
            Op::Rows => self.add(0, Term::Listed { outer: 0, lists: sources[1..].to_vec(), values: slope.clone() }),
            Op::Scatter { outer, update } => self.scatter(*outer, *update),
            Op::Matmul => self.matmul(),
            Op::PackedProduct(matrix, _) => {
                self.give(0, || slope.matmul(&Tensor::new(&matrix.to_floats()?, &[matrix.outputs, matrix.inputs])?))
            }
            Op::Experts => self.experts(),
            Op::Conv { slides, is_depthwise } => self.conv(slides, *is_depthwise),
            Op::Pool(pool) => {
                self.give(0, || Tensor::derive(Op::PoolGradient(*pool), &[slope, x], DType::F32, x.shape().to_vec()))
            }
            Op::Rope(_) => self.give(0, || {
                let backwards = (-&sources[1])?;
                Tensor::derive(
                    op.clone(),
                    &[slope, &backwards].into_iter().chain(&sources[2..]).collect::<Vec<_>>(),
                    DType::F32,
                    x.shape().to_vec(),
                )
            }),
            Op::Norm { centres, eps } => self.norm(*centres, *eps),
            Op::Alias(Rule::Standardized(is_reduced)) => self.standardized(1, is_reduced, &sources[2], true),
            Op::Alias(Rule::CrossEntropy) => self.cross_entropy(),
            Op::Attention(scores, None) => self.attention(*scores),
            _ => bail!(Unsupported: "no gradient flows through {op:?}"),
        }
    }

    fn add(&mut self, source: usize, term: Term) -> Result<()> {
        self.terms.extend(self.wanted[source].then_some((source, term)));
        Ok(())
    }

    fn scatter(&mut self, outer: usize, update: Update) -> Result<()> {
        let Self { sources: [x, values, lists @ ..], result: y, slope, .. } = *self else {
            unreachable!("it has values")
        };
        let at_lists = |whole: &Tensor| whole.gathered(outer, lists);
        match update {
            Update::Add => self.give(0, || Ok(slope.clone())).and_then(|()| self.give(1, || at_lists(slope))),
            Update::Replace => {
                self.give(0, || slope.scattered(outer, lists, &Tensor::zeros(values.shape())?, update))?;
                // Only the last value for a position has a slope.
                self.give(1, || {
                    let numbers = Tensor::arange(0..values.elements())?.with_shape(values.shape())?;
                    let last = Tensor::full(x.shape(), 0)?.scattered(outer, lists, &numbers, update)?;
                    at_lists(&last)?.equal(&numbers)?.select(at_lists(slope), 0.0)
                })
            }
            Update::Maximum | Update::Minimum => {
                let [old_wins, new_wins] =
                    [x.equal(y)?, values.equal(at_lists(y))?].map(|wins| wins.astype(DType::F32));
                let (old_wins, new_wins) = (old_wins?, new_wins?);
                let share = (slope / old_wins.scattered(outer, lists, &new_wins, Update::Add))?;
                self.give(0, || share.mul_or_zero(&old_wins))
                    .and_then(|()| self.give(1, || at_lists(&share)?.mul_or_zero(&new_wins)))
            }
            Update::Multiply => bail!(Unsupported: "no gradient flows through a product at listed positions"),
        }
    }
}

fn reduced(reduction: Reduction, is_reduced: &[bool], x: &Tensor, y: &Tensor, slope: &Tensor) -> Result<Tensor> {
    match reduction {
        Reduction::Sum => slope.broadcast_to(x.shape()),
        Reduction::Mean => (slope / (x.elements() / y.elements()) as f32)?.broadcast_to(x.shape()),
        Reduction::Prod => {
            // The product of the others, without dividing by zero.
            let is_zero = x.equal(0.0)?;
            let (factors, zeros) = (is_zero.select(1.0, x)?, is_zero.reduced(Reduction::Sum, is_reduced)?);
            let others = (factors.reduced(Reduction::Prod, is_reduced)? / &factors)?;
            zeros.equal(is_zero.astype(DType::I64))?.select(slope * others, 0.0)
        }
        // Equal elements share the slope, as in PyTorch.
        _ => x.equal(y)?.select(slope / x.equal(y)?.reduced(Reduction::Sum, is_reduced), 0.0),
    }
}
