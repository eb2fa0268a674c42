//! A step with one result: a *head*, which is a kernel that takes an epilogue, and the tail after it.

use super::memory::{Accesses, Manner, Memory, Read, Write};
use super::product::Product;
use super::tail::{self, Link, Role, Tail};
use super::{convolution, restored};
use crate::dtype::Type;
use crate::error::Result;
use crate::graph::GraphRef;
use crate::kernel::{Dense, Exec, Path, RawView, Term, View, ViewMut, conv};
use crate::ops::conv::Convolution;
use crate::ops::norm;
use crate::tensor::{Op, TensorRef};

pub enum Kernel {
    Product(Product),
    /// It reads the filters and the images.
    Convolution(Box<Convolution>),
    GroupNorm(TensorRef),
}

pub struct Head {
    pub kernel: Kernel,
    /// The last write is the kernel's result, in the shape that the kernel gives it.
    pub accesses: Accesses,
}

pub struct Fusion {
    kernel: Kernel,
    /// The reads that are the kernel's. The tail's terms follow.
    operands: usize,
    tail: Tail,
}

impl Head {
    /// `reads` and `results` come with the places of their nodes.
    pub fn new(
        kernel: Kernel,
        reads: impl IntoIterator<Item = (usize, RawView, Manner)>,
        results: impl IntoIterator<Item = (usize, RawView)>,
    ) -> Self {
        let reads = reads.into_iter().map(|(node, view, manner)| Read { view, node, manner }).collect();
        let writes = results.into_iter().map(|(node, view)| Write { view, node, is_made: false }).collect();
        Self { kernel, accesses: Accesses { reads, writes, slabs: None } }
    }

    fn group_norm(graph: GraphRef, place: usize) -> Option<Self> {
        let (norm, [width, height, channels, images]) = (graph.node(place), graph.node(place).shape());
        let input = RawView::if_sound(norm.src(0)?).filter(|input| input.shape() == norm.shape())?;
        let planes = RawView::if_sound(norm)?.reshaped([width * height, channels, images, 1])?;
        Some(Self::new(Kernel::GroupNorm(norm), [(place, input, Manner::AsFloats)], [(place, planes)]))
    }

    /// Fuses as much of the tail as the kernel takes and the memory allows. `None` if that leaves a single node.
    fn fuse(self, graph: GraphRef) -> Option<(Fusion, Memory)> {
        let Self { kernel, accesses: own } = self;
        let last = *own.writes.last()?;
        let links = tail::find(graph, last.node, last.view);
        let (operands, manner) = (own.reads.len(), kernel.manner_of_terms());
        let mut tails = (usize::from(own.writes.len() == 1)..=links.len()).rev().map(|len| &links[..len]);
        let (links, memory) = tails.find_map(|links| {
            kernel.takes(links).then_some(())?;
            let terms = links.iter().filter_map(|link| Some(Read { view: link.term?, node: link.place, manner }));
            let results = links.iter().map(|link| Write { view: link.result, node: link.place, is_made: false });
            let mut writes: Vec<_> = own.writes.iter().copied().chain(results).collect();
            writes.last_mut()?.is_made = true;
            let reads = own.reads.iter().copied().chain(terms).collect();
            Some((links, Accesses { reads, writes, slabs: None }.resolve()?))
        })?;
        Path::MovedResult.note_if(links.iter().any(|link| !link.result.is_same_memory(&last.view)));
        Some((Fusion { kernel, operands, tail: Tail::of(graph, links) }, memory))
    }
}

impl Kernel {
    /// Only a product reads each element of its output once, before it writes it.
    fn manner_of_terms(&self) -> Manner {
        if matches!(self, Self::Product(_)) { Manner::InPlace } else { Manner::Apart }
    }

    fn takes(&self, tail: &[Link]) -> bool {
        let Some(&Link { result, .. }) = tail.last() else { return true };
        let term = |role: Role| tail.iter().find(|link| link.role == role).and_then(|link| link.term);
        match self {
            Self::Product(_) => !result.layout().may_overlap_itself(),
            Self::Convolution(_) => {
                let addends = [Role::FirstAddend, Role::SecondAddend].map(term);
                conv::writes(result) && conv::takes_terms(term(Role::Scale), addends)
            }
            Self::GroupNorm(_) => result.dtype() == Type::F32 && result.layout().is_contiguous(),
        }
    }
}

impl Fusion {
    /// The fusion that starts with the node at `place`, if there is one.
    #[inline]
    pub fn find(graph: GraphRef, place: usize) -> Option<(Self, Memory)> {
        type Find = fn(GraphRef, usize) -> Option<Head>;
        let heads: &[Find] = match graph.node(place).op() {
            Op::MulMat | Op::MulMatId => &[Product::gated, Product::single],
            Op::Conv2d | Op::Conv3d | Op::Conv2dDw => &[convolution::direct],
            Op::Im2col | Op::Im2col3d => &[convolution::unfolded],
            Op::GroupNorm => &[Head::group_norm],
            _ => return None,
        };
        (!restored::is_needed(graph.node(place))).then_some(())?;
        heads.iter().find_map(|find| find(graph, place)?.fuse(graph))
    }

    pub fn is_gated(&self) -> bool {
        matches!(&self.kernel, Kernel::Product(product) if product.is_gated())
    }

    /// Takes what [`Memory::open`] gives.
    pub fn run(&self, exec: &Exec, operands: &[Option<Dense>], output: ViewMut) -> Result<()> {
        let (own, terms) = operands.split_at(self.operands);
        let operand = |index: usize| -> View { own[index].as_ref().expect("only a term can be the output").view() };
        let terms = terms.iter().map(|term| term.as_ref().map_or(Term::Output, |term| Term::View(term.view())));
        self.tail.with_epilogue(terms, |epilogue| match &self.kernel {
            Kernel::Product(product) => {
                Path::ProductWithTail.note_if(!epilogue.is_empty());
                product.run(exec, &operand, output, epilogue)
            }
            Kernel::Convolution(convolution) => {
                Path::ConvolutionWithTail.note_if(!epilogue.is_empty());
                convolution.run(exec, operand(0), operand(1), output, &epilogue)
            }
            Kernel::GroupNorm(node) => {
                Path::GroupNormWithTail.note();
                norm::groups::run_with(exec, *node, operand(0), output, &epilogue)
            }
        })
    }
}
