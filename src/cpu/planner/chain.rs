//! Runs several row-wise nodes on a few rows at a time, so that each finds its operands in the cache and the threads
//! meet only once. Every result is still written.

use super::memory::{Accesses, Manner, Memory, Read, Write, cut};
use super::{blame, computed_from, run_kernel};
use crate::error::Result;
use crate::graph::GraphRef;
use crate::kernel::{Exec, Node, Path, RawView};
use crate::ops;
use crate::tensor::TensorRef;

/// Smaller results stay in the cache anyway, and run on one thread.
const FEWEST_ELEMENTS: usize = 32 * 1024;
/// Elements of a result that are computed before the next node takes over.
const BAND_ELEMENTS: usize = 4096;
const MOST_SLAB_ELEMENTS: usize = 64 * 1024;
const MOST_LINKS: usize = 16;
const MOST_SOURCES: usize = 2;

/// All operands are cut into the same number of *slabs* of whole rows, except those of one row, which serve every slab.
pub struct Chain {
    links: Vec<Link>,
    slabs: usize,
}

struct Link {
    place: usize,
    tensor: TensorRef,
    /// The result and then the sources, as matrices.
    operands: Vec<RawView>,
}

impl Link {
    fn of(place: usize, tensor: TensorRef) -> Option<Self> {
        let count = tensor.sources().count();
        if !ops::def(tensor.op()).row_local || count > MOST_SOURCES {
            return None;
        }
        let as_matrix = |operand: Option<TensorRef>| {
            let view = RawView::if_sound(operand?)?;
            let rows = view.layout().rows();
            (rows == 1 || view.shape()[1..] == tensor.shape()[1..])
                .then(|| view.reshaped([view.shape()[0], rows, 1, 1]))?
        };
        let operands = std::iter::once(Some(tensor)).chain((0..count).map(|index| tensor.src(index)));
        Some(Self { place, tensor, operands: operands.map(as_matrix).collect::<Option<_>>()? })
    }

    fn elements(&self) -> usize {
        self.operands.iter().map(|view| view.layout().elements()).max().unwrap_or(0)
    }
}

impl Chain {
    #[inline]
    pub fn may_start(tensor: TensorRef) -> bool {
        tensor.elements() >= FEWEST_ELEMENTS && ops::def(tensor.op()).row_local
    }

    pub fn find(graph: GraphRef, first: usize) -> Option<(Self, Memory)> {
        let (mut links, mut slabs, mut memory) = (Vec::<Link>::new(), 0, None);
        for (place, tensor) in computed_from(graph, first).take(MOST_LINKS) {
            let Some(link) = Link::of(place, tensor) else { break };
            let fewer = greatest_common_divisor(slabs, tensor.layout().rows());
            links.push(link);
            let fits = fewer > 1 && links.iter().all(|link| link.elements() / fewer <= MOST_SLAB_ELEMENTS);
            let Some(resolved) = fits.then(|| accesses(&links, fewer).resolve()).flatten() else {
                links.pop();
                break;
            };
            (slabs, memory) = (fewer, Some(resolved));
        }
        (links.len() > 1).then_some((Self { links, slabs }, memory?))
    }

    pub fn run(&self, exec: &Exec) -> Result<()> {
        Path::Chain.note();
        self.links.iter().for_each(|link| exec.caches.forget(link.operands[0].addresses()));
        let slab_elements = self.links.iter().map(Link::elements).max().unwrap_or(0).div_ceil(self.slabs);
        let band = BAND_ELEMENTS.div_ceil(slab_elements);
        exec.workers.for_ranges(self.slabs.div_ceil(band), 2 * self.links.len() * band * slab_elements, |bands| {
            let serial = Exec::serial(false);
            for slabs in bands.map(|index| index * band..self.slabs.min((index + 1) * band)) {
                for Link { tensor, operands, .. } in &self.links {
                    let mut parts = [operands[0]; 1 + MOST_SOURCES];
                    parts
                        .iter_mut()
                        .zip(operands)
                        .for_each(|(part, &view)| *part = cut(view, slabs.clone(), self.slabs));
                    // SAFETY: as for a node that runs alone. `find` has resolved these slabs, so none that a task
                    // writes meets one of another task.
                    let (node, result) = unsafe {
                        let (node, result) = Node::new(&serial, *tensor, parts[0], 0);
                        (node.over(&parts[1..operands.len()]), result)
                    };
                    run_kernel(&node, result, &serial).map_err(|error| blame(*tensor, error))?;
                }
            }
            Ok(())
        })
    }
}

fn accesses(links: &[Link], slabs: usize) -> Accesses {
    let reads = links.iter().flat_map(|link| {
        link.operands[1..].iter().map(|&view| Read { view, node: link.place, manner: Manner::InPlace })
    });
    let writes = links.iter().map(|link| Write { view: link.operands[0], node: link.place, is_made: true });
    Accesses { reads: reads.collect(), writes: writes.collect(), slabs: Some(slabs) }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if a == 0 { b } else { greatest_common_divisor(b % a, a) }
}
