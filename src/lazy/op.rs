//! The primitives that every operation is composed of. `lower` computes each, and `gradient` has a rule for each.

use std::sync::Arc;

use crate::array::Span;
use crate::array::attention::Cache;
use crate::array::checks::Bounds;
use crate::array::indexing::Update;
use crate::kernel::matmul::packed::{PackedMatrix, Records};
use crate::layers::{Binary, Reduction, Unary};
use crate::ops::pool::Pooling;
use crate::ops::rope::Rope;
use crate::ops::sliding::Slide;

/// The comments list the sources, where there are several. Functions of each element broadcast theirs.
#[derive(Clone, Debug)]
pub enum Op {
    View(View),
    /// The values of its first source, with another gradient. Only the gradient reads the other sources.
    Alias(Rule),
    /// A contiguous copy, in the result's type.
    Cast,

    Unary(Unary),
    /// The derivative of an activation.
    Slope(Unary),
    Binary(Binary),
    /// The least and the greatest value.
    Clip([f32; 2]),
    /// A boolean condition, and the two choices.
    Select,

    /// The marked axes stay, with a length of 1.
    Reduce(Reduction, Vec<bool>),
    /// This one and the next four work along the last axis.
    Cumsum,
    Rank {
        descending: bool,
    },
    Softmax,
    Norm {
        centres: bool,
        eps: f32,
    },
    /// The last axis holds the real and imaginary parts.
    Fft {
        inverse: bool,
    },
    /// From a seed.
    Uniform,

    Concat(usize),
    /// A base, and a part for each region of it.
    Paste {
        regions: Vec<Vec<Span>>,
        adds: bool,
    },
    /// Refuses positions outside the bounds, and counts negative ones from the start.
    Positions(Bounds),
    FloatMask,
    /// A tensor, and checked positions for its axes from `outer` on.
    Gather {
        outer: usize,
    },
    /// A tensor, the values, and positions as for a gather.
    Scatter {
        outer: usize,
        update: Update,
    },
    /// A matrix and checked positions. It gives F32.
    Rows,

    /// Two stacks of matrices. The second may be one matrix, and otherwise they have the same axes before the matrices.
    Matmul,
    /// Rows of inputs, which are rounded to this form if there is one.
    PackedProduct(Arc<PackedMatrix>, Option<Records>),
    /// Weights `[experts, outputs, inputs]`, inputs `[tokens, 1 or used, inputs]`, and checked ids `[tokens, used]`.
    Experts,
    /// As `array::product_gradients::ExpertGradient`.
    ExpertGradient,
    /// Images and filters, of two or three spatial axes.
    Conv {
        slides: Vec<Slide>,
        is_depthwise: bool,
    },
    /// Padded images, and the gradient as `[images, places..., filters]`.
    FilterGradient {
        slides: Vec<Slide>,
        taps: Vec<usize>,
    },
    Pool(Pool),
    /// The gradient of the result, and the images.
    PoolGradient(Pool),
    /// `[tokens, heads, width]`, a position for each token, and perhaps a divisor for each frequency.
    Rope(Rope),
    /// Queries, keys, values, the terms of the scores, and with a cache the positions.
    Attention(Scores, Option<Cache>),
    /// The sources of an attention, and the gradient of its result. The number is `AttentionGradient::score_rows`.
    AttentionGradient(Scores, usize),
}

/// It moves no element.
#[derive(Clone, Debug)]
pub enum View {
    Reshape,
    Permute(Vec<usize>),
    Slice(Vec<Span>),
    Broadcast,
    /// Shows a quantized tensor as F32. It is decoded only for an operation that cannot read its blocks.
    Decode,
}

#[derive(Clone, Debug)]
pub enum Rule {
    /// No gradient.
    Stop,
    /// The gradient computes again the nodes whose serial numbers are above this one.
    Checkpoint(u64),
    /// The values are `(x - mean) * factor`, by the moments of these axes. The other sources are `x` and the factor.
    Standardized(Vec<bool>),
    /// The other sources are the logits, the labels, each row's peak, and the logarithm of its sum below the peak.
    CrossEntropy,
}

/// Over the last two axes.
#[derive(Clone, Copy, Debug)]
pub struct Pool {
    pub kind: Pooling,
    pub size: [i32; 2],
    pub slides: [Slide; 2],
}

#[derive(Clone, Copy, Debug)]
pub struct Scores {
    pub causal: bool,
    pub scale: f32,
}

impl Op {
    /// Whether the result is its first source's memory.
    pub fn shares_memory(&self) -> bool {
        matches!(self, Self::View(_) | Self::Alias(_))
    }

    /// Whether the result is its first source with some elements changed.
    pub fn updates(&self) -> bool {
        matches!(self, Self::Paste { .. } | Self::Scatter { .. })
    }
}
