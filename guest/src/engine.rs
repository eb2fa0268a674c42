//! Computes a host's graph: runs of nodes that we know on the core, and the others on the host.

use std::ffi::c_int;
use std::ops::Range;
use std::sync::Arc;

use crate::abi::{FAILED, Graph, Object, SUCCESS, Status, Tensor};
use crate::core::Core;
use crate::device::Guest;
use crate::mirror::{Arena, Mirror, Place};
use crate::pools::{self, Pool};
use crate::repack::PlainNodes;
use crate::report;

/// What ggml takes for a thread count of zero or less.
const DEFAULT_THREADS: c_int = 4;

/// What the program asked of the host's CPU backend.
pub struct Settings {
    pub threads: c_int,
    /// One of the host's pools, or null.
    pub pool: Object,
    /// The abort callback and its data.
    pub abort: [usize; 2],
    /// The program wants results to check others against, so the host computes them.
    pub reference: bool,
}

pub struct Engine {
    core: &'static Core,
    backend: Object,
    /// The core's backend refers to it until it is given another.
    pool: Option<Arc<Pool>>,
    arena: Arena,
}

impl Engine {
    pub fn new(core: &'static Core) -> Self {
        // SAFETY: it takes no arguments.
        Self { core, backend: unsafe { (core.backend_cpu_init)() }, pool: None, arena: Arena::default() }
    }

    /// `on_host` computes a graph on the host's own CPU backend.
    ///
    /// # Safety
    /// The graph and the settings are those that the host would have computed with.
    pub unsafe fn compute(
        &mut self,
        guest: &'static Guest,
        graph: &Graph,
        settings: Settings,
        on_host: impl Fn(*mut Graph) -> Status,
    ) -> Status {
        let (core, pool) = (self.core, pools::counterpart(self.core, settings.pool));
        let threads = if settings.threads > 0 { settings.threads } else { DEFAULT_THREADS };
        // SAFETY: the backend and the pool are the core's, and the callback is the caller's.
        unsafe {
            (core.backend_cpu_set_n_threads)(self.backend, threads);
            (core.backend_cpu_set_threadpool)(self.backend, pool.object);
            (core.backend_cpu_set_abort_callback)(self.backend, settings.abort[0], settings.abort[1]);
        }
        let pool = self.pool.insert(pool);

        let mut mirror = Mirror::new(guest, &mut self.arena);
        // SAFETY: the graph's nodes are live.
        let nodes = graph.nodes().iter().map(|&node| mirror.node(unsafe { &*node }));
        let (images, mut places): (Vec<*mut Tensor>, Vec<Place>) = nodes.map(|node| (node.tensor, node.place)).unzip();
        if settings.reference {
            places.iter_mut().filter(|place| **place == Place::Core).for_each(|place| *place = Place::Host);
        }
        let use_counts = mirror.use_counts(graph, &images);

        for (place, run) in runs(&places) {
            let status = if place == Place::Core {
                // SAFETY: the images are in the core's numbering, and share the host's data.
                unsafe { (core.backend_graph_compute)(self.backend, &use_counts.with_nodes(&images[run]).graph) }
            } else {
                // Our idle threads would poll on the cores that the host's need.
                pool.pause();
                let nodes = run.filter(|&index| places[index] == Place::Host).map(|index| graph.nodes()[index]);
                // SAFETY: the nodes are live.
                match unsafe { PlainNodes::of(guest, nodes.collect()) } {
                    // On the heap, so that no other graph has its address even if an exception abandons it.
                    Ok(plain) => on_host(&mut Box::new(graph.with_nodes(&plain.nodes)).graph),
                    Err(error) => report::failure(error, FAILED),
                }
            };
            if status != SUCCESS {
                return status;
            }
        }
        SUCCESS
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // SAFETY: the backend is this engine's own.
        unsafe { (self.core.backend_free)(self.backend) }
    }
}

/// Cuts the nodes into runs for the core and runs for the host. A node with nothing to compute joins the run before it.
fn runs(places: &[Place]) -> Vec<(Place, Range<usize>)> {
    let mut runs: Vec<(Place, Range<usize>)> = Vec::new();
    for (index, &place) in places.iter().enumerate() {
        match runs.last_mut() {
            Some((current, run)) if place == *current || place == Place::Either => run.end = index + 1,
            _ if place == Place::Either => (),
            _ => runs.push((place, index..index + 1)),
        }
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_computed_nodes_end_a_run() {
        use Place::*;
        let found = runs(&[Either, Core, Either, Core, Host, Either, Host, Core, Either]);
        assert!(found == [(Core, 1..4), (Host, 4..7), (Core, 7..9)]);
        assert!(runs(&[Either, Either]).is_empty());
    }
}
