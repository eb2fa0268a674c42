//! Computes a host's graph: runs of nodes that we know on the core, and the others on the host.

use std::cell::Cell;
use std::ffi::c_int;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::abi::{FAILED, Graph, Object, Plan, SUCCESS, Status, Tensor};
use crate::core::{Core, CorePlan};
use crate::device::Guest;
use crate::mirror::{Arena, Mirror, Place};
use crate::pools::{self, Pool};
use crate::repack::{Copies, PlainNodes};
use crate::report;
use crate::trial::{Trial, Way, comparison};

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
    /// One of the core's, which keeps scratch memory from graph to graph.
    backend: Option<Object>,
    /// The core's backend refers to it until it is given another.
    pool: Option<Arc<Pool>>,
    arena: Arena,
}

impl Engine {
    /// For calls that come without a backend. Nothing tells when they end, so it keeps no more than a thread does.
    pub fn new(core: &'static Core) -> Self {
        Self { core, backend: None, pool: None, arena: Arena::default() }
    }

    /// For one of our backends, with which it is freed.
    pub fn of_backend(core: &'static Core) -> Self {
        let mut engine = Self::new(core);
        // SAFETY: it takes no arguments.
        engine.backend = Some(unsafe { (core.backend_cpu_init)() });
        engine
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
        // SAFETY: the caller's promise.
        unsafe {
            let Some(trial) = Trial::get() else { return self.share(guest, graph, settings, &on_host) };
            let host_time = Cell::new(Duration::ZERO);
            let timed = |part| {
                let (start, status) = (Instant::now(), on_host(part));
                host_time.set(host_time.get() + start.elapsed());
                status
            };
            let start = Instant::now();
            let status = match trial.way {
                Way::Host => timed(std::ptr::from_ref(graph).cast_mut()),
                Way::Ours | Way::Compared => self.share(guest, graph, settings, &timed),
            };
            trial.note_graph(&guest.host, graph, start.elapsed(), host_time.get());
            status
        }
    }

    /// Shares the nodes out between the core and the host.
    ///
    /// # Safety
    /// As for [`Self::compute`].
    unsafe fn share(
        &mut self,
        guest: &'static Guest,
        graph: &Graph,
        settings: Settings,
        on_host: &dyn Fn(*mut Graph) -> Status,
    ) -> Status {
        let (core, pool) = (self.core, pools::counterpart(self.core, settings.pool));
        let threads = if settings.threads > 0 { settings.threads } else { DEFAULT_THREADS };
        let plan = Plan { work_size: 0, work_data: 0, threads, pool: pool.object, abort: settings.abort };
        if let Some(backend) = self.backend {
            // SAFETY: the backend and the pool are the core's, and the callback is the caller's.
            unsafe {
                (core.backend_cpu_set_n_threads)(backend, threads);
                (core.backend_cpu_set_threadpool)(backend, pool.object);
                (core.backend_cpu_set_abort_callback)(backend, settings.abort[0], settings.abort[1]);
            }
        }
        let pool = self.pool.insert(pool);

        let mut mirror = Mirror::new(guest, &mut self.arena);
        // SAFETY: the graph's nodes are live.
        let nodes = graph.nodes().iter().map(|&node| mirror.node(unsafe { &*node }));
        let (images, mut places): (Vec<*mut Tensor>, Vec<Place>) = nodes.map(|node| (node.tensor, node.place)).unzip();
        if settings.reference {
            places.iter_mut().filter(|place| **place == Place::Core).for_each(|place| *place = Place::Host);
        }

        let leave_to_host = |nodes: Vec<*mut Tensor>, copies| {
            // Our idle threads would poll on the cores that the host's need.
            pool.pause();
            // SAFETY: the nodes are live.
            match unsafe { PlainNodes::of(guest, nodes, copies) } {
                // On the heap, so that no other graph has its address even if an exception abandons it.
                Ok(plain) => on_host(&mut Box::new(graph.with_nodes(&plain.nodes)).graph),
                Err(error) => report::failure(error, FAILED),
            }
        };
        let original_on_host = |image| {
            let original = images.iter().position(|&other| other == image).map(|index| graph.nodes()[index]);
            let compute = |node| leave_to_host(vec![node], Copies::Dropped);
            // SAFETY: the graph's nodes are live.
            original
                .is_some_and(|node| comparison::at_its_most_precise(&guest.host, unsafe { &*node }, compute) == SUCCESS)
        };
        // SAFETY: the graph's nodes are live.
        let compares = unsafe { comparison::is_due(graph) };

        for (place, run) in runs(&places) {
            let status = if place == Place::Core {
                // The host's use counts may miss a reader, so the core gets none, and looks for readers itself.
                let nodes = Graph::EMPTY.with_nodes(&images[run]);
                // SAFETY: the images are in the core's numbering, and share the host's data.
                let compute = || unsafe {
                    match self.backend {
                        Some(backend) => (core.backend_graph_compute)(backend, &nodes.graph),
                        None => (core.graph_compute)(&nodes.graph, &CorePlan { plan, reference: false }),
                    }
                };
                if compares { comparison::comparing(core, &original_on_host, compute) } else { compute() }
            } else {
                let nodes = run.filter(|&index| places[index] == Place::Host).map(|index| graph.nodes()[index]);
                leave_to_host(nodes.collect(), Copies::Kept)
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
        self.backend.inspect(|&backend| unsafe { (self.core.backend_free)(backend) });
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
