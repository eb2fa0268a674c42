//! Along which dimensions each op can be shared out, and what each member then needs of the operands.

#![forbid(unsafe_code)]

use super::placement::{Cut, Placement};
use super::stripes::Stripes;
use crate::dtype::Type;
use crate::error::Result;
use crate::tensor::{MAX_SRC, Op, TensorRef};

/// The dimension of the work that is shared out.
#[derive(Clone, Copy, PartialEq)]
enum Along {
    Result(usize),
    /// The one that a matmul sums over.
    Sum,
    /// The heads of a gated delta net.
    Heads,
}

/// Which part of an operand index `i` of that dimension reads.
#[derive(Clone, Copy)]
enum Link {
    /// Any part.
    Whole,
    /// Index `i` of this axis, modulo its length.
    Tiled(usize),
    /// An index of this axis that several neighbours of `i` share.
    Grouped(usize),
    /// The elements that have the same places in index order.
    Refilled,
}

/// The links of the first sources; the others are `Whole`. `None` if the work cannot be shared out this way.
fn links(node: TensorRef, along: Along) -> Option<Vec<Link>> {
    use Link::*;
    use Op::*;
    let axis = match (node.op(), along) {
        (_, Along::Result(axis)) => axis,
        (MulMat | MulMatId, Along::Sum) if node.dtype() == Type::F32 => return Some(vec![Tiled(0); 2]),
        (GatedDeltaNet, Along::Heads) => return Some([vec![Tiled(1); 5], vec![Tiled(2)]].concat()),
        _ => return Option::None,
    };
    // With ALiBi a head's slope depends on its index among all the heads.
    let without_alibi = node.param::<f32>(1) == 0.0;
    Some(match (node.op(), axis) {
        (Add | Sub | Mul | Div | Sqr | Sqrt | Log | Sin | Cos | Scale | Clamp | LeakyRelu | Unary | Glu, _)
        | (Fill | Repeat | SiluBack | SigmoidBack, _)
        | (Norm | RmsNorm | RmsNormBack | L2Norm | SumRows | Cumsum | Mean | Argsort | TopK | SoftMaxBack, 1..)
        | (Tri | Diag | SolveTri, 2..)
        | (GroupNorm | SoftMax, 3) => vec![Tiled(axis); 2],
        (Concat, _) if node.param::<i32>(0) != axis as i32 => vec![Tiled(axis); 2],
        (Pad, _) if node.param::<[i32; 2]>(2 * axis) == [0; 2] => vec![Tiled(axis)],
        (Dup | Cont | Cpy, _) => vec![Refilled; 2],
        (AddId, 0) => vec![Tiled(0); 2],
        (Argmax, 0) | (MulMat | MulMatId, 0) | (Rope | RopeBack, 1) => vec![Tiled(1)],
        (MulMat, 1) => vec![Whole, Tiled(1)],
        (MulMat, 2..) => vec![Grouped(axis), Tiled(axis)],
        (GetRows, 0) => vec![Tiled(0)],
        (SetRows, 0) => vec![Tiled(0), Whole, Tiled(0)],
        (SsmConv, 0) => vec![Tiled(1); 2],
        (SoftMax, 2) if without_alibi => vec![Tiled(2), Tiled(2), Tiled(0)],
        (FlashAttnExt, 1) if without_alibi => vec![Tiled(2), Grouped(2), Grouped(2), Tiled(2), Tiled(0)],
        _ => return Option::None,
    })
}

/// One way to compute a node.
pub struct Sharing {
    pub result: Placement,
    /// What each source must be.
    pub wanted: [Placement; MAX_SRC],
    /// If set, these members each compute a term of the result, and the terms have yet to be added up.
    pub terms: Option<u32>,
}

impl Sharing {
    fn whole(placement: Placement) -> Self {
        Self { wanted: std::array::from_fn(|_| placement.clone()), result: placement, terms: None }
    }

    /// A linear op on the terms that `members` hold.
    pub fn of_terms(members: u32) -> Self {
        Self { terms: Some(members), ..Self::whole(Placement::Mirrored) }
    }

    fn along(node: TensorRef, along: Along, stripes: Stripes) -> Option<Self> {
        let (len, mut sharing) = (length(node, along)?, Self::whole(Placement::Mirrored));
        for (slot, link) in links(node, along)?.into_iter().enumerate() {
            let Some(shape) = operand(node, slot).map(TensorRef::shape) else { continue };
            sharing.wanted[slot] = match (link, along) {
                (Link::Whole, _) => continue,
                // Every run starts a new tile, so each member needs a whole one.
                (Link::Tiled(axis), _) if stripes.scaled(1, shape[axis]).is_some() => continue,
                (Link::Grouped(axis), _) if shape[axis] == 1 => continue,
                (Link::Tiled(axis), _) if shape[axis].is_multiple_of(stripes.period()) => {
                    Placement::along(axis, stripes.clone())
                }
                (Link::Grouped(axis), _) => Placement::along(axis, stripes.scaled(shape[axis], len)?),
                (Link::Refilled, Along::Result(axis)) => {
                    Placement::Split(Cut { axis, stripes: stripes.clone() }.reshaped(node.shape(), shape)?)
                }
                _ => return None,
            };
        }
        match along {
            Along::Result(axis) => {
                let cut = Cut { axis, stripes };
                let can_be_cut = node.view_src().is_some() || node.layout().is_contiguous();
                sharing.result = (can_be_cut && cut.keeps_blocks_of(node.layout())).then_some(Placement::Split(cut))?;
            }
            Along::Sum => sharing.terms = Some(stripes.members()),
            Along::Heads => {
                let [head_len, _, tokens, sequences] = node.src(2)?.shape();
                sharing.result = Placement::DeltaNet { heads: stripes, head_len, scores: tokens * sequences };
            }
        }
        Some(sharing)
    }
}

/// A cast names itself as its second source, which is no operand.
fn operand(node: TensorRef, slot: usize) -> Option<TensorRef> {
    node.src(slot).filter(|&source| source != node)
}

pub fn operands(node: TensorRef) -> impl Iterator<Item = (usize, TensorRef)> {
    (0..MAX_SRC).filter_map(move |slot| Some((slot, operand(node, slot)?)))
}

fn length(node: TensorRef, along: Along) -> Option<usize> {
    Some(match along {
        Along::Result(axis) => node.shape()[axis],
        Along::Sum => node.src(0)?.shape()[0],
        Along::Heads => node.src(2)?.shape()[1],
    })
}

/// Whether members that have `tensor` as `held` have it as `wanted` too. `None` stands for no placement at all.
pub fn serves(held: Option<&Placement>, wanted: &Placement, tensor: TensorRef) -> bool {
    match (held, wanted) {
        (Some(Placement::Mirrored), Placement::Split(cut)) => cut.can_slice(tensor.layout()),
        (Some(Placement::Mirrored), _) => true,
        _ => held == Some(wanted),
    }
}

/// The ways of sharing out the node that follow the cut of one of its sources.
fn following<'a>(node: TensorRef, held: &'a [Option<&Placement>; MAX_SRC]) -> impl Iterator<Item = Sharing> + 'a {
    let splits = (0..MAX_SRC).filter_map(move |slot| match held[slot]? {
        Placement::Split(cut) => Some((slot, node.src(slot)?.shape(), cut)),
        _ => None,
    });
    splits.flat_map(move |(slot, shape, cut)| {
        [Along::Sum, Along::Heads].into_iter().chain((0..4).map(Along::Result)).filter_map(move |along| {
            let (link, len) = (*links(node, along)?.get(slot)?, length(node, along)?);
            let stripes = match link {
                Link::Tiled(axis) if axis == cut.axis => cut.stripes.clone(),
                Link::Grouped(axis) if axis == cut.axis => cut.stripes.scaled(len, shape[axis])?,
                Link::Refilled => {
                    cut.reshaped(shape, node.shape()).filter(|cut| along == Along::Result(cut.axis))?.stripes
                }
                _ => return None,
            };
            Sharing::along(node, along, Some(stripes).filter(|stripes| len.is_multiple_of(stripes.period()))?)
        })
    })
}

/// Chooses how to compute `node` from sources that are `held` so, preferring a way that moves none of them. `target` is
/// the placement of a result whose memory is already settled. `sums_shares` says that the client split the rows of
/// source 0, so that it expects a mirrored product even where one member got everything.
pub fn choose(
    node: TensorRef,
    held: &[Option<&Placement>; MAX_SRC],
    target: Option<&Placement>,
    sums_shares: bool,
) -> Result<Sharing> {
    let fits = |sharing: &Sharing| {
        operands(node).all(|(slot, source)| source.is_empty() || serves(held[slot], &sharing.wanted[slot], source))
    };
    let alone = held.iter().flatten().find(|held| matches!(held, Placement::Only(_))).map(|&only| {
        let sharing = Sharing::whole(only.clone());
        match sums_shares && links(node, Along::Sum).is_some() {
            true => Sharing { result: Placement::Mirrored, terms: Some(only.members()), ..sharing },
            false => sharing,
        }
    });
    let suits_target = |sharing: &Sharing| target.is_none_or(|target| *target == sharing.result);
    if let Some(sharing) = alone.into_iter().chain(following(node, held)).filter(suits_target).find(fits) {
        return Ok(sharing);
    }
    // Some sources will have to be gathered, after which they are mirrored.
    let sharing = match target {
        Some(Placement::Split(cut)) => Sharing::along(node, Along::Result(cut.axis), cut.stripes.clone()),
        Some(Placement::DeltaNet { .. }) => None,
        whole => Some(Sharing::whole(whole.cloned().unwrap_or(Placement::Mirrored))),
    };
    let reachable = |sharing: &Sharing| {
        operands(node).all(|(slot, source)| {
            [held[slot], Some(&Placement::Mirrored)].into_iter().any(|held| serves(held, &sharing.wanted[slot], source))
        })
    };
    sharing
        .filter(reachable)
        .ok_or_else(|| error!(Unsupported: "it cannot be computed in the parts in which its result is stored"))
}
