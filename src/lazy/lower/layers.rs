//! Attention, rotary positions, pooling, and the operations on the rows of one tensor.

use super::place::{Place, Tail};
use super::{Job, Lowered, Lowering};
use crate::array::DType;
use crate::array::attention::{Attention, AttentionGradient, Cache, CachedAttention, Offsets, Term, WholeOffsets};
use crate::array::checks::{FloatMask, Positions};
use crate::array::fft::Fft;
use crate::array::rows::{Cumsum, Rank, Uniform};
use crate::error::Result;
use crate::layers;
use crate::lazy::op::{Op, Pool, Scores};
use crate::ops::Placement::New;
use crate::ops::rope::{self, Rope};
use crate::ops::{norm, pool, softmax};

impl Lowering {
    pub(super) fn of_one_source(&mut self, op: &Op, Job { dtype, shape, mut sources, .. }: Job) -> Result<Place> {
        let source = sources.swap_remove(0);
        let len = source.shape().last().copied().unwrap_or(1);
        let place = match op {
            Op::Softmax | Op::Norm { .. } => self.floats(source)?,
            Op::Rank { .. } | Op::Positions(_) => self.readable(source)?,
            _ => self.whole(source)?,
        };
        let (inputs, operand) = (std::slice::from_ref(&place), place.operand().merged());
        let mut rows = || self.contiguous_as(&place, &[place.geometry.elements() / len, len]);
        match *op {
            Op::Softmax => rows().and_then(|rows| Ok(self.result(softmax::soft_max(&self.ctx, rows, New)?, shape))),
            Op::Norm { centres, eps } => {
                let (rows, build) = (rows()?, if centres { norm::norm } else { norm::rms_norm });
                // The planner runs what scales and shifts the rows while they are in the cache.
                Ok(Place { tail: Some(Tail::Scale), ..self.result(build(&self.ctx, rows, eps, New)?, shape) })
            }
            Op::Cumsum => self.own(Cumsum { dtype, len }, inputs, dtype, shape),
            Op::Rank { descending } => {
                self.own(Rank { rows: operand, len, count: shape[shape.len() - 1], descending }, inputs, dtype, shape)
            }
            Op::Fft { inverse } => self.own(Fft::new(shape[shape.len() - 2], inverse), inputs, dtype, shape),
            Op::Uniform => self.own(Uniform, inputs, dtype, shape),
            Op::Positions(ref bounds) => {
                self.own(Positions { positions: operand, bounds: bounds.clone(), dtype }, inputs, dtype, shape)
            }
            Op::FloatMask => self.own(FloatMask, inputs, dtype, shape),
            _ => unreachable!("{op:?} has a function of its own"),
        }
    }

    /// Every layer of a model converts the same positions, so they share one node.
    fn rope_positions(&mut self, source: Lowered) -> Result<Place> {
        let Lowered::Expression(expression) = &source else { return self.stored(source) };
        let Some(given) = expression.converted_integers().cloned() else { return self.stored(source) };
        if let Some([known, converted]) = &self.positions
            && (known.base, known.dtype, &known.geometry) == (given.base, given.dtype, &given.geometry)
        {
            return Ok(converted.clone());
        }
        let converted = self.stored(source)?;
        self.positions = Some([given, converted.clone()]);
        Ok(converted)
    }

    pub(super) fn rope(&mut self, settings: Rope, job: Job) -> Result<Place> {
        let mut tensors = Vec::new();
        for source in job.sources {
            let place = if source.dtype().is_integer() { self.rope_positions(source)? } else { self.floats(source)? };
            tensors.push(self.contiguous_as(&place, &place.shape())?);
        }
        Ok(self
            .result(rope::rope(&self.ctx, tensors[0], tensors[1], tensors.get(2).copied(), settings, New)?, job.shape))
    }

    /// With two sources, it is the gradient.
    pub(super) fn pool(
        &mut self,
        Pool { kind, size: [height, width], slides: [down, across] }: Pool,
        job: Job,
    ) -> Result<Place> {
        let mut tensors = Vec::new();
        for source in job.sources {
            let (shape, place) = (source.shape(), self.floats(source)?);
            let (outer, plane) = shape.split_at(shape.len() - 2);
            tensors.push(self.contiguous_as(&place, &[outer.iter().product(), plane[0], plane[1]])?);
        }
        let (taps, strides, pads) =
            ([width, height], [across.stride, down.stride], [across.pad as f32, down.pad as f32]);
        let node = match tensors[..] {
            [gradient, planes] => pool::pool_2d_back(&self.ctx, gradient, planes, kind, taps, strides, pads)?,
            _ => pool::pool_2d(&self.ctx, tensors[0], kind, taps, strides, pads)?,
        };
        Ok(self.result(node, job.shape))
    }

    /// Heads in a form that the engine of attention reads.
    fn heads(&mut self, source: Lowered) -> Result<Place> {
        let is_usable = source.dtype().stored().is_float() && self.devices.is_empty();
        let place = if is_usable { self.stored(source)? } else { self.floats(source)? };
        let (axes, inner) = (&place.geometry.axes, place.geometry.inner());
        let is_in_order =
            (inner.step == 1 || inner.len == 1) && axes.iter().all(|axis| axis.step >= 0 || axis.len == 1);
        if is_in_order { Ok(place) } else { self.copy(&place) }
    }

    /// The kernel and its inputs, from the queries, keys, values and terms.
    fn plain_attention(
        &mut self,
        Scores { causal, scale }: Scores,
        sources: Vec<Lowered>,
    ) -> Result<(Attention, Vec<Place>)> {
        let mut inputs = Vec::new();
        for (index, source) in sources.into_iter().enumerate() {
            inputs.push(if index < 3 { self.heads(source)? } else { self.readable(source)? });
        }
        let terms = (3..inputs.len()).map(|input| Term { input, operand: inputs[input].operand() }).collect();
        let operands = [0, 1, 2].map(|index| inputs[index].operand());
        Ok((Attention { operands, offsets: Offsets { terms, causal }, scale }, inputs))
    }

    pub(super) fn attention(&mut self, scores: Scores, cache: Option<&Cache>, mut job: Job) -> Result<Place> {
        let positions = cache.and_then(|_| job.sources.pop()).map(|source| self.readable(source)).transpose()?;
        let (attention, mut inputs) = self.plain_attention(scores, job.sources)?;
        if let Some((cache, positions)) = cache.zip(positions) {
            let kernel = CachedAttention { attention, cache: cache.clone(), positions: positions.operand() };
            inputs.push(positions);
            let result = self.own(kernel, &inputs, DType::F32, job.shape)?;
            // Writes to a cache happen in the order in which they were asked for.
            self.roots.push(result.base);
            return Ok(result);
        }
        let (queries, keys) = (inputs[0].shape(), inputs[1].shape()[2]);
        if keys == 0 {
            return self.zeros(job.shape);
        }
        if self.devices.is_empty() {
            return self.own(attention, &inputs, DType::F32, job.shape);
        }
        let Attention { offsets, scale, .. } = attention;
        let [batch, heads, _] = offsets.varying([queries[0], queries[1], queries[2]]);
        let (shape, biased) =
            ([batch, heads, queries[2], keys], offsets.terms.iter().any(|term| term.operand.dtype != DType::BOOL));
        let mut mask = None;
        if offsets.causal || !offsets.terms.is_empty() {
            let terms = offsets.terms.iter().map(|term| Term { input: term.input - 3, ..term.clone() }).collect();
            let kernel = WholeOffsets { offsets: Offsets { terms, ..offsets }, shape };
            mask = Some(self.own(kernel, &inputs[3..], DType::F32, &shape)?.base);
        }
        let operands = [self.tensor(&inputs[0])?, self.tensor(&inputs[1])?, self.tensor(&inputs[2])?];
        Ok(self.result(layers::attend(&self.ctx, operands, mask, biased, scale)?, job.shape))
    }

    pub(super) fn attention_gradient(&mut self, scores: Scores, score_rows: usize, mut job: Job) -> Result<Place> {
        let slopes = self.heads(job.sources.pop().expect("the gradient comes last"))?;
        let (attention, mut inputs) = self.plain_attention(scores, job.sources)?;
        let kernel = AttentionGradient { attention, slopes: slopes.operand(), score_rows };
        inputs.push(slopes);
        self.own(kernel, &inputs, DType::F32, job.shape)
    }
}
