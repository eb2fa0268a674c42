//! Matches the *tail* of a kernel: the nodes after it that scale, add to and activate its result. They become its
//! [`Epilogue`].

use super::privacy::{is_overwritten, may_stay_unwritten};
use super::{computed_from, restored};
use crate::dtype::Type;
use crate::error::Result;
use crate::graph::GraphRef;
use crate::kernel::{Epilogue, Path, RawView, Term};
use crate::ops::unary;
use crate::tensor::{Op, TensorRef};

/// What a node is to the epilogue, in the order in which that works.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Scale,
    FirstAddend,
    SecondAddend,
    Activation,
}

/// One node of a tail. Its views have the shape of the kernel's result.
#[derive(Clone, Copy)]
pub struct Link {
    pub role: Role,
    pub place: usize,
    pub result: RawView,
    /// The other operand, of all but an activation.
    pub term: Option<RawView>,
}

/// The longest tail of the node at `place`, whose elements lie in `result`.
pub fn find(graph: GraphRef, mut place: usize, mut result: RawView) -> Vec<Link> {
    let mut links = Vec::<Link>::new();
    for (next, node) in computed_from(graph, place + 1) {
        let Some(link) = Link::of(node, next, result, links.last().map(|link| link.role)) else { break };
        if !is_overwritten(result, link.result) && !may_stay_unwritten(graph, place, next) {
            break;
        }
        (place, result) = (next, link.result);
        links.push(link);
    }
    links
}

/// Whether the tensor is these floats, perhaps under another shape.
pub fn is_same(tensor: TensorRef, floats: RawView) -> bool {
    let view = RawView::if_sound(tensor).filter(|view| view.addresses().start == floats.addresses().start);
    let view = view.and_then(|view| view.reshaped(floats.shape()));
    view.is_some_and(|view| [view.dtype(), floats.dtype()] == [Type::F32; 2] && view.is_same_memory(&floats))
}

impl Link {
    /// What `node` does to `before`, if an epilogue can do that after the `earlier` role.
    fn of(node: TensorRef, place: usize, before: RawView, earlier: Option<Role>) -> Option<Self> {
        let role = match node.op() {
            Op::Mul => Role::Scale,
            Op::Add if earlier < Some(Role::FirstAddend) => Role::FirstAddend,
            Op::Add => Role::SecondAddend,
            _ => unary::is_activation(node).then_some(Role::Activation)?,
        };
        (Some(role) > earlier && !restored::is_needed(node)).then_some(())?;
        let floats = |tensor: TensorRef| RawView::if_sound(tensor).filter(|view| view.dtype().is_float());
        let holds_result = |source: TensorRef| is_same(source, before) && source.shape() == node.shape();
        let term = if role == Role::Activation {
            holds_result(node.src(0)?).then_some(None)?
        } else {
            let [a, b] = [node.src(0)?, node.src(1)?];
            let other = if holds_result(a) { b } else { holds_result(b).then_some(a)? };
            Some(floats(other)?.repeated_to(node.shape())?.reshaped(before.shape())?)
        };
        Some(Self { role, place, result: floats(node)?.reshaped(before.shape())?, term })
    }
}

/// A tail that has been accepted.
pub struct Tail {
    /// Those of its terms.
    roles: [Option<Role>; 3],
    activation: Option<TensorRef>,
}

impl Tail {
    pub fn of(graph: GraphRef, links: &[Link]) -> Self {
        let activation = links.last().filter(|link| link.role == Role::Activation).map(|link| graph.node(link.place));
        let role = |index: usize| links.get(index).filter(|link| link.term.is_some()).map(|link| link.role);
        Self { roles: std::array::from_fn(role), activation }
    }

    /// Calls `body` with the epilogue, given the terms in the order of their nodes.
    pub fn with_epilogue<'a>(
        &self,
        terms: impl Iterator<Item = Term<'a>>,
        body: impl FnOnce(Epilogue) -> Result<()>,
    ) -> Result<()> {
        let mut by_role = [None; 3];
        self.roles.iter().flatten().zip(terms).for_each(|(&role, term)| by_role[role as usize] = Some(term));
        let [scale, addends @ ..] = by_role;
        Path::Scale.note_if(scale.is_some());
        Path::TwoAddends.note_if(addends[1].is_some());
        Path::Activation.note_if(self.activation.is_some());
        unary::with_activation(self.activation, |activation| body(Epilogue { scale, addends, activation }))
    }
}
