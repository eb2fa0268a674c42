//! How a tensor's elements are spread over the members.

#![forbid(unsafe_code)]

use super::stripes::Stripes;
use crate::tensor::{Layout, Shape};

/// Stripes along one dimension, whose length is a whole number of periods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cut {
    pub axis: usize,
    pub stripes: Stripes,
}

impl Cut {
    /// The cut that gives each element the same owner when the elements of `from` are refilled, in order, into `to`.
    pub fn reshaped(&self, from: Shape, to: Shape) -> Option<Self> {
        let inner = |shape: Shape, axis: usize| shape[..axis].iter().product::<usize>();
        (0..4).find_map(|axis| {
            let stripes = self.stripes.scaled(inner(from, self.axis), inner(to, axis))?;
            to[axis].is_multiple_of(stripes.period()).then_some(Self { axis, stripes })
        })
    }

    pub fn keeps_blocks_of(&self, layout: Layout) -> bool {
        self.axis > 0 || self.stripes.scaled(1, layout.dtype.block_len()).is_some()
    }

    /// Whether each member's part of a whole copy is a view of it.
    pub fn can_slice(&self, layout: Layout) -> bool {
        layout.is_empty() || self.keeps_blocks_of(layout) && self.stripes.is_one_run_each(layout.shape[self.axis])
    }

    pub fn shape_on(&self, member: usize, mut shape: Shape) -> Shape {
        shape[self.axis] = self.stripes.owned_before(member, shape[self.axis]);
        shape
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Placement {
    /// Every member has all of it.
    Mirrored,
    /// This member has all of it, and the others nothing.
    Only(usize),
    /// At least two members have parts.
    Split(Cut),
    /// The result of a gated delta net that is split by heads: `scores` rows in which a head has `head_len` elements,
    /// then states in which it has the square of that. Only views of one or the other can be used as they lie.
    DeltaNet { heads: Stripes, head_len: usize, scores: usize },
}

impl Placement {
    pub fn along(axis: usize, stripes: Stripes) -> Self {
        match stripes.runs() {
            [run] => Self::Only(run.member),
            _ => Self::Split(Cut { axis, stripes }),
        }
    }

    /// Bit `i` is set if member `i` has a part.
    pub fn members(&self) -> u32 {
        match self {
            Self::Mirrored => u32::MAX,
            Self::Only(member) => 1 << member,
            Self::Split(Cut { stripes, .. }) | Self::DeltaNet { heads: stripes, .. } => stripes.members(),
        }
    }

    pub fn includes(&self, member: usize) -> bool {
        self.members() >> member & 1 == 1
    }

    /// How `member` stores its part of a tensor that owns its memory.
    pub fn layout_on(&self, member: usize, whole: Layout) -> Option<Layout> {
        self.includes(member).then(|| match self {
            Self::Mirrored | Self::Only(_) => whole,
            Self::Split(cut) => Layout::packed(whole.dtype, cut.shape_on(member, whole.shape)),
            Self::DeltaNet { heads, head_len, .. } => {
                let row = heads.owned_before(member, whole.shape[0] / head_len) * head_len;
                Layout::packed(whole.dtype, [row, whole.shape[1], 1, 1])
            }
        })
    }

    /// The owners of the bytes of such a tensor, which is contiguous. `None` unless it is in parts.
    pub fn byte_map(&self, whole: Layout) -> Option<ByteMap> {
        let Layout { dtype, strides, .. } = Layout::packed(whole.dtype, whole.shape);
        let section = |start, end, stripes: Option<Stripes>| Some(Section { start, end, stripes: stripes? });
        Some(ByteMap(match self {
            Self::Mirrored | Self::Only(_) => return None,
            Self::Split(Cut { axis, stripes }) => {
                let per = if *axis == 0 { dtype.block_len() } else { 1 };
                vec![section(0, whole.span(), stripes.scaled(strides[*axis], per))?]
            }
            Self::DeltaNet { heads, head_len, scores } => {
                let (states, head) = (scores * strides[1], head_len * strides[0]);
                let scores = section(0, states, heads.scaled(head, 1))?;
                vec![scores, section(states, whole.span(), heads.scaled(head * head_len, 1))?]
            }
        }))
    }
}

/// A range of bytes, whose stripes count from its start.
pub struct Section {
    pub start: usize,
    pub end: usize,
    pub stripes: Stripes,
}

pub struct ByteMap(pub Vec<Section>);

impl ByteMap {
    /// Where `member` stores the first of its bytes from `offset` on.
    pub fn offset_on(&self, member: usize, offset: usize) -> usize {
        let owned = |part: &Section| part.stripes.owned_before(member, offset.clamp(part.start, part.end) - part.start);
        self.0.iter().map(owned).sum()
    }
}
