//! The ways in which programs allocate and run a graph.

use std::ops::Range;
use std::rc::Rc;

use fastrand::Rng;

use super::Drawn;
use super::hostile::Hostile;
use super::network::{Home, Network};
use crate::alloc::GraphAllocator;
use crate::backend::{OwnedBuffer, Usage, host, init_view, write_tensor};
use crate::cpu::execute::{follow, is_model_weight, options_for};
use crate::cpu::planner::{Options, Plan, Step, is_computed};
use crate::cpu::{CpuBackend, repack};
use crate::dtype::Type;
use crate::failure::Status;
use crate::graph::GraphRef;
use crate::kernel::matmul::Strips;
use crate::kernel::{Exec, RawView};
use crate::ops;
use crate::sched::{self, Scheduler};
use crate::tensor::{Context, Op, TensorRef};

pub fn compare_all(seed: u64, drawn: &mut Drawn) {
    let mut random = Rng::with_seed(!seed);
    let wanted = Rc::new(Trial::with(seed, |trial| trial.in_own_memory(drawn)));
    Trial::with(seed, |trial| trial.under_the_graph_allocator(&wanted, &mut random, drawn));
    Trial::with(seed, |trial| trial.under_the_scheduler(&wanted, &mut random));
    for _ in 0..2 {
        Trial::with(seed, |trial| trial.under_a_hostile_allocator(&wanted, &mut random, drawn));
    }
}

/// The values of a network that ran node by node.
struct Wanted {
    /// Of each computed node and of its sources, just after it.
    nodes: Vec<Vec<Vec<f32>>>,
    results: Vec<Vec<f32>>,
    /// Fused patches are summed in another order.
    is_exact: bool,
}

impl Wanted {
    fn compare(&self, tensor: TensorRef, wanted: &[f32], way: &str) {
        let found = values(tensor);
        let size = if self.is_exact { 0.0 } else { wanted.iter().fold(1f32, |size, value| size.max(value.abs())) };
        let agrees = |(found, wanted): (&f32, &f32)| found == wanted || (found - wanted).abs() <= 4e-3 * size;
        if let Some(index) = found.iter().zip(wanted).position(|pair| !agrees(pair)) {
            panic!("{way}: element {index} of {tensor} ({:?}) is {}, not {}", tensor.op(), found[index], wanted[index]);
        }
    }

    fn compare_results(&self, network: &Network, way: &str) {
        network.results.iter().zip(&self.results).for_each(|(&result, wanted)| self.compare(result, wanted, way));
    }
}

fn values(tensor: TensorRef) -> Vec<f32> {
    // SAFETY: the tensor lies in host memory, and no step is running.
    Exec::serial(false).read::<f32>(unsafe { RawView::of(tensor).unwrap().readable() }).unwrap().to_vec()
}

/// What a scheduler's callback may read when it is shown `node`: that, and the computed sources that it has not overwritten.
fn shown_with(node: TensorRef) -> impl Iterator<Item = Option<TensorRef>> {
    let is_whole = move |source: &TensorRef| !RawView::of(*source).unwrap().overlaps(&RawView::of(node).unwrap());
    let computed = node.sources().filter(|&source| source.base().op() != Op::None && !Strips::holds(source));
    [Some(node)].into_iter().chain(computed.map(move |source| Some(source).filter(is_whole)))
}

/// A network whose weights and caches have memory. A graph is allocated only once, so each way draws its own.
struct Trial<'a> {
    network: Network<'a>,
    _buffers: Vec<OwnedBuffer>,
}

impl Trial<'_> {
    fn with<R>(seed: u64, body: impl FnOnce(&Trial) -> R) -> R {
        let ctx = Context::growing(true).unwrap();
        let network = Network::draw(&ctx, seed).unwrap();
        let homes = [Home::Weights, Home::Repacked, Home::Cache].into_iter().filter_map(|home| {
            let tensors: Vec<_> =
                network.leafs.iter().filter(|leaf| leaf.home == home).map(|leaf| leaf.tensor).collect();
            let buffer = if home == Home::Repacked { repack::buffer_type() } else { host::buffer_type() };
            let buffer = buffer.alloc_tensors(&tensors).unwrap()?;
            buffer.set_usage(if home == Home::Cache { Usage::Any } else { Usage::Weights });
            Some(buffer)
        });
        body(&Trial { _buffers: homes.collect(), network })
    }

    fn load(&self) {
        let placed = self.network.leafs.iter().filter(|leaf| !leaf.tensor.data().is_null());
        placed.for_each(|leaf| write_tensor(leaf.tensor, 0, &leaf.bytes).unwrap());
    }

    fn in_own_memory(&self, drawn: &mut Drawn) -> Wanted {
        let graph = self.network.graph;
        let own =
            graph.leafs().chain(graph.nodes()).filter(|tensor| tensor.view_src().is_none() && tensor.data().is_null());
        let _buffer = host::buffer_type().alloc_tensors(&own.collect::<Vec<_>>()).unwrap();
        graph.nodes().filter(|node| node.view_src().is_some()).for_each(|view| init_view(view).unwrap());
        self.load();
        let (exec, mut nodes) =
            (Exec::serial(false).telling_weights_by(is_model_weight), vec![Vec::new(); graph.n_nodes()]);
        let mut plan = Plan::new(graph, Options { fuses: false, joins: false, calls_client: false }).unwrap();
        let outcome = follow(&mut plan, graph, &exec, true, &mut |step| {
            let node = graph.node(step.nodes.start);
            nodes[step.nodes.start] = shown_with(node).map(|tensor| tensor.map_or(Vec::new(), values)).collect();
            drawn.extend(step.is_product().then(|| format!("{} weights", node.src(0).unwrap().dtype())));
            false
        });
        outcome.unwrap_or_else(|error| panic!("node by node: {error}"));
        let results: Vec<_> = self.network.results.iter().map(|&result| values(result)).collect();
        assert!(results.iter().flatten().all(|value| !value.is_nan()), "NaN would hide a fault");
        Wanted { nodes, results, is_exact: !graph.nodes().any(|node| matches!(node.op(), Op::Im2col | Op::Im2col3d)) }
    }

    /// Runs the graph whole, as a scheduler's split, or in slices with the use counts that it was built with, as those of
    /// another ggml are. `after` gets the number of nodes that have run. Returns a description.
    fn run(&self, random: &mut Rng, drawn: &mut Drawn, after: &mut dyn FnMut(usize)) -> String {
        let (graph, count) = (self.network.graph, self.network.graph.n_nodes());
        let threads = [1, 1, 2, 2, 3, 3, 4, 7, 7, 16, 64][random.usize(..11)];
        let (form, checks) = (["whole", "split", "split", "in slices"][random.usize(..4)], random.usize(..8) == 0);
        let way = format!("{form} on {threads} threads");
        let exec = Exec::exactly(threads, false).telling_weights_by(is_model_weight);
        let mut compute = |part: GraphRef, nodes: Range<usize>| {
            let mut plan = Plan::new(part, options_for(&exec, false)).unwrap();
            let outcome = follow(&mut plan, part, &exec, checks, &mut |step| {
                note_ops(part, step, drawn);
                after(nodes.start + step.nodes.end);
                false
            });
            outcome.unwrap_or_else(|error| panic!("{way}: {error}"));
        };
        self.load();
        match form {
            "whole" => compute(graph, 0..count),
            "split" => {
                graph.recount_uses();
                let mut split = graph.slice(0..count);
                split.handle().vouch_for_use_counts();
                compute(split.handle(), 0..count);
            }
            _ => {
                let cut = random.usize(..=count);
                [0..cut, cut..count].into_iter().for_each(|nodes| compute(graph.slice(nodes.clone()).handle(), nodes));
            }
        }
        way
    }

    fn under_the_graph_allocator(&self, wanted: &Wanted, random: &mut Rng, drawn: &mut Drawn) {
        let mut allocator = GraphAllocator::new(&[host::buffer_type()]).unwrap();
        assert!(allocator.allocate(self.network.graph).unwrap());
        self.spoil_results();
        let way = self.run(random, drawn, &mut |_| ());
        wanted.compare_results(&self.network, &format!("under the graph allocator, {way}"));
    }

    fn under_a_hostile_allocator(&self, wanted: &Wanted, random: &mut Rng, drawn: &mut Drawn) {
        let mut allocator = Hostile::allocate(self.network.graph, random);
        let way = self.run(random, drawn, &mut |end| allocator.reach(end));
        wanted.compare_results(&self.network, &format!("under a hostile allocator, {way}"));
    }

    /// Memory that is used again may hold the right values already.
    fn spoil_results(&self) {
        let own = self.network.graph.nodes().filter(|node| node.view_src().is_none() && is_computed(*node));
        own.for_each(|node| write_tensor(node, 0, &vec![0xff; node.nbytes()]).unwrap());
    }

    /// Runs the graph three times: perhaps with other weights, then by the plan that is kept from that, and with a callback.
    fn under_the_scheduler(&self, wanted: &Rc<Wanted>, random: &mut Rng) {
        let (graph, backend) = (self.network.graph, CpuBackend::create());
        backend.set_threads(random.i32(1..4));
        let scheduler = Scheduler::new(&[backend.backend()], None, sched::Options::default()).unwrap();
        scheduler.allocate(graph).unwrap();
        let run = || {
            self.spoil_results();
            self.load();
            assert!(scheduler.run().unwrap() == Status::Success);
        };

        let is_weight = |&product: &TensorRef| product.op() == Op::MulMat && is_model_weight(product.src(0).unwrap());
        let product = random.choice(graph.nodes().filter(is_weight).collect::<Vec<_>>()).filter(|_| random.bool());
        let weights = product.and_then(|product| product.src(0));
        let zeros = weights.map(|weights| self.network.ctx.new_tensor(Type::F32, weights.shape()).unwrap());
        let buffer = host::buffer_type().alloc_tensors(zeros.as_slice()).unwrap();
        buffer.iter().for_each(|buffer| buffer.clear(0).unwrap());
        product.inspect(|product| product.set_src(0, zeros));
        run();
        product.inspect(|product| product.set_src(0, weights));
        run();
        wanted.compare_results(&self.network, "under the scheduler, for the second time");

        let (share, expected) = (random.usize(2..20), wanted.clone());
        let watched: Vec<_> = graph.nodes().map(|node| is_computed(node) && random.usize(..share) == 0).collect();
        let observe = move |node: TensorRef, is_asking: bool| {
            let place = graph.nodes().position(|other| other == node).unwrap();
            for (tensor, wanted) in shown_with(node).zip(&expected.nodes[place]).filter(|_| !is_asking) {
                tensor.inspect(|&tensor| expected.compare(tensor, wanted, "in a scheduler's callback"));
            }
            watched[place] || !is_asking
        };
        scheduler.change_callbacks(|callbacks| callbacks.observe = Some(Rc::new(observe)));
        run();
        wanted.compare_results(&self.network, "under the scheduler, with a callback");
        drop(scheduler);
        // SAFETY: nothing uses the backend any more.
        unsafe { backend.backend().free() };
    }
}

fn note_ops(graph: GraphRef, step: &Step, drawn: &mut Drawn) {
    let nodes: Vec<_> = step.nodes.clone().map(|place| graph.node(place)).filter(|&node| is_computed(node)).collect();
    let is_chain = nodes.len() > 1 && ops::def(nodes[0].op()).row_local;
    for &node in nodes.iter().filter(|_| is_chain || nodes.len() == 1) {
        drawn.extend(is_chain.then(|| format!("{:?} in a chain", node.op())));
        drawn.extend(
            node.sources().any(|source| source.data() == node.data()).then(|| format!("{:?} in place", node.op())),
        );
    }
}
