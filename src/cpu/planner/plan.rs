//! The steps of a graph, and the plans that a backend keeps for graphs that it may see again.

use super::step::Step;
use super::{computed_from, siblings};
use crate::error::Result;
use crate::graph::GraphRef;
use crate::kernel::Path;
use crate::sys::memory::try_push;

/// Bounds the plans of a backend, to a few MiB.
const MOST_KEPT_STEPS: usize = 2048;
const MOST_KEPT_PLANS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    pub fuses: bool,
    /// Whether products that share their inputs may share a fork.
    pub joins: bool,
    /// Whether a client's code runs between steps, and so may edit the graph.
    pub calls_client: bool,
}

/// Lists the products and the fused steps, in order. Any other node that is computed runs alone.
pub struct Plan {
    steps: Vec<Step>,
    /// Those that have run.
    done: usize,
    key: Key,
    /// Whether the graph was found to have changed during this run.
    was_changed: bool,
}

/// Says which plan is worth trying for a graph. The proof is the witness of each step.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    uid: u64,
    nodes: usize,
    options: Options,
}

impl Key {
    fn of(graph: GraphRef, options: Options) -> Self {
        // Other graphs fuse by what far nodes do, which no witness covers.
        Self { uid: if graph.has_exact_use_counts() { graph.uid() } else { 0 }, nodes: graph.n_nodes(), options }
    }
}

impl Plan {
    #[inline]
    pub fn new(graph: GraphRef, options: Options) -> Result<Self> {
        let mut plan = Self { steps: Vec::new(), done: 0, key: Key::of(graph, options), was_changed: false };
        plan.add_steps(graph, 0, options).map(|()| plan)
    }

    fn add_steps(&mut self, graph: GraphRef, mut next: usize, options: Options) -> Result<()> {
        let mut may_change = options.calls_client || self.key.uid != 0;
        while let Some((place, node)) = computed_from(graph, next).next() {
            (next, may_change) = (place + 1, may_change || node.op().calls_client());
            if let Some(step) = Step::find(graph, place, options.fuses) {
                next = step.nodes.end;
                try_push(&mut self.steps, step)?;
            }
        }
        let added = &mut self.steps[self.done..];
        if options.fuses && options.joins {
            siblings::join(graph, added);
        }
        if may_change {
            added.iter_mut().for_each(|step| step.take_witness(graph));
        }
        Ok(())
    }

    /// The steps that start at `place` or later. One that starts there holds in the graph as it is now. `place` is that of
    /// a computed node, and later than at the last call.
    #[inline]
    pub fn reach(&mut self, graph: GraphRef, place: usize) -> Result<&[Step]> {
        while self.steps.get(self.done).is_some_and(|step| step.nodes.start < place) {
            self.done += 1;
        }
        if self.steps.get(self.done).is_some_and(|step| step.nodes.start == place && !step.holds_in(graph)) {
            self.plan_again(graph, place)?;
        }
        Ok(&self.steps[self.done..])
    }

    #[cold]
    fn plan_again(&mut self, graph: GraphRef, place: usize) -> Result<()> {
        Path::ChangedGraph.note();
        // A callback that edits the graph at every step would otherwise have it planned as often.
        let options = Options { fuses: !std::mem::replace(&mut self.was_changed, true), ..self.key.options };
        self.steps.truncate(self.done);
        self.add_steps(graph.checked()?, place, options)
    }
}

/// The latest is last.
#[derive(Default)]
pub struct KeptPlans(Vec<Plan>);

impl KeptPlans {
    /// The plan that this graph ran by before, or a new one.
    pub fn take(&mut self, graph: GraphRef, options: Options) -> Result<Plan> {
        let key = Key::of(graph, options);
        let Some(index) = self.0.iter().position(|plan| plan.key == key) else { return Plan::new(graph, options) };
        Path::KeptPlan.note();
        Ok(Plan { done: 0, ..self.0.remove(index) })
    }

    pub fn keep(&mut self, plan: Plan) {
        if plan.key.uid == 0 || plan.was_changed {
            return;
        }
        self.0.push(plan);
        let mut steps: usize = self.0.iter().map(|plan| plan.steps.len()).sum();
        while self.0.len() > 1 && (self.0.len() > MOST_KEPT_PLANS || steps > MOST_KEPT_STEPS) {
            steps -= self.0.remove(0).steps.len();
        }
    }
}
