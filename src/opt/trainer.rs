//! Evaluates one batch at a time, adds up gradients, and steps the optimizer.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use super::state::{State, set_initial};
use super::{EpochCounter, LossType, Objective, Optimizer, OptimizerParams, Shuffler, Tally, graphs};
use crate::autodiff::Initial;
use crate::backend::write_tensor;
use crate::error::Result;
use crate::failure::Status;
use crate::graph::GraphRef;
use crate::ops::formula::shaped;
use crate::ops::slice::{Range, slice};
use crate::raw::Raw;
use crate::sched::Scheduler;
use crate::tensor::{Context, TensorFlag, TensorRef};

/// How far an evaluation can go. Each includes the one before.
///
/// C: enum ggml_opt_build_type in ggml-opt.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BuildType {
    Forward = 10,
    /// Gradients add up until `ggml_opt_reset`, and the parameters stay as they are.
    Grad = 20,
    Opt = 30,
}
c_enum!(BuildType, "build type", [Forward, Grad, Opt]);

/// C: enum ggml_opt_build_type
pub type RawBuildType = Raw<BuildType>;

pub struct Config<'a> {
    pub scheduler: &'a Scheduler,
    pub loss: LossType,
    /// If set, the labels of cross entropy are class indices, and this one does not count.
    pub ignored_class: Option<i32>,
    pub most: BuildType,
    /// Batches for each step of the optimizer.
    pub period: i64,
    pub optimizer: Optimizer,
    /// Asked before each step.
    pub params: Box<dyn Fn() -> OptimizerParams + 'a>,
}

#[derive(Clone, Copy)]
pub struct Model {
    pub inputs: TensorRef,
    pub outputs: TensorRef,
}

/// An objective and its graphs, in the order of [`BuildType`].
struct Built {
    objective: Objective,
    graphs: Vec<GraphRef>,
}

/// How many datapoints of a batch count, or `None` for all.
pub type Part = Option<usize>;

/// Clients call back into a trainer while it computes, so its fields are cells that no borrow holds across a callback.
pub struct Trainer<'a> {
    pub config: Config<'a>,
    pub shuffler: Shuffler,
    model: Cell<Option<Model>>,
    objective: Cell<Option<Objective>>,
    /// What is built once for a fixed model.
    fixed: RefCell<HashMap<Part, Built>>,
    /// The part that `allocated` is for.
    part: Cell<Part>,
    max_norm: Cell<Option<f32>>,
    /// The graph that the client has built for the next batch, if the model is not fixed.
    prepared: Cell<Option<GraphRef>>,
    /// What the scheduler was last given, and whether that awaits its evaluation.
    allocated: Cell<Option<(BuildType, GraphRef)>>,
    is_ready: Cell<bool>,
    /// Steps so far, and the batches since the last of them.
    pub(super) steps: Cell<u64>,
    pub(super) batches: Cell<i64>,
    pub(super) state: RefCell<State>,
    /// Holds the fixed graphs.
    lasting: Context,
    /// Holds the allocated graph.
    passing: Context,
}

impl<'a> Trainer<'a> {
    /// Without a fixed model, each batch needs [`Self::prepare`].
    pub fn new(config: Config<'a>, fixed: Option<Model>) -> Result<Self> {
        ensure!(config.period >= 1, "opt_period must be at least 1, not {}", config.period);
        ensure!(
            config.ignored_class.is_none() || config.loss == LossType::CrossEntropy,
            "class indices are labels only for GGML_OPT_LOSS_TYPE_CROSS_ENTROPY"
        );
        let state = State::new(config.scheduler.backend(0)?.buffer_type()?, config.optimizer)?;
        let trainer = Self {
            config,
            shuffler: Shuffler::default(),
            model: Cell::new(fixed),
            objective: Cell::new(None),
            fixed: RefCell::default(),
            part: Cell::new(None),
            max_norm: Cell::new(None),
            prepared: Cell::new(None),
            allocated: Cell::new(None),
            is_ready: Cell::new(false),
            steps: Cell::new(0),
            batches: Cell::new(0),
            state: RefCell::new(state),
            lasting: Context::growing(true)?,
            passing: Context::growing(true)?,
        };
        if let Some(Model { inputs, .. }) = fixed {
            ensure!(!inputs.data().is_null(), "the inputs {inputs} have no data; allocate them with the parameters");
            trainer.select(None)?;
        }
        Ok(trainer)
    }

    /// Makes the objective of a fixed model that of `part`, whose graphs are built on its first use.
    pub fn select(&self, part: Part) -> Result<()> {
        if !self.fixed.borrow().contains_key(&part) {
            let built = self.build(&self.lasting, None, self.config.most, part)?;
            let visible: Vec<_> = built.objective.results().chain(built.objective.labels).collect();
            self.state.borrow_mut().place(&visible)?;
            self.fixed.borrow_mut().insert(part, built);
        }
        if self.part.replace(part) != part {
            self.allocated.set(None);
        }
        self.objective.set(Some(self.fixed.borrow()[&part].objective));
        Ok(())
    }

    /// From the next step on, scales the gradients down to this joint length if they are longer.
    pub fn set_max_norm(&self, max_norm: Option<f32>) -> Result<()> {
        ensure!(!self.is_ready.get(), "a graph is already allocated; call ggml_opt_eval first");
        ensure!(max_norm.is_none_or(|norm| norm > 0.0), "the largest norm of the gradients must not be negative");
        if self.max_norm.replace(max_norm) == max_norm {
            return Ok(());
        }
        self.allocated.set(None);
        for built in self.fixed.borrow_mut().values_mut() {
            if let [_, backward, steps] = &mut built.graphs[..] {
                *steps = graphs::with_steps(&self.lasting, *backward, &self.state.borrow(), max_norm)?;
            }
        }
        Ok(())
    }

    /// Makes the state of the parameters among `tensors`.
    pub(super) fn admit(&self, tensors: impl Iterator<Item = TensorRef>, is_fixed: bool) -> Result<()> {
        let steps = self.config.most == BuildType::Opt;
        // A step after every batch can read the gradients where they are computed.
        let accumulates = !(steps && self.config.period == 1 && is_fixed);
        self.state.borrow_mut().admit(tensors, accumulates, steps.then_some(self.config.optimizer))
    }

    pub fn is_fixed(&self) -> bool {
        !self.fixed.borrow().is_empty()
    }

    pub fn model(&self) -> Option<Model> {
        self.model.get()
    }

    pub fn objective(&self) -> Option<Objective> {
        self.objective.get()
    }

    pub fn accumulator(&self, node: TensorRef) -> Option<TensorRef> {
        let state = self.state.borrow();
        if node.has(TensorFlag::Loss) { Some(state.seed) } else { state.slots(node).accumulator }
    }

    /// The graphs up to `most`. The client's own graph is given unless the model is fixed.
    fn build(&self, ctx: &Context, own: Option<GraphRef>, most: BuildType, part: Part) -> Result<Built> {
        let Config { loss, ignored_class, period, .. } = self.config;
        let Model { inputs, outputs } = self.model().ok_or_else(|| error!("there is no model to evaluate"))?;
        inputs.declare(TensorFlag::Input)?;
        outputs.declare(TensorFlag::Output)?;
        let outputs = part.map_or(Ok(outputs), |count| first_datapoints(ctx, outputs, count, inputs.shape()[1]))?;
        let objective = match ignored_class {
            Some(ignored) => Objective::of_classes(ctx, outputs, ignored, period as usize)?,
            None => Objective::new(ctx, loss, outputs, period as usize)?,
        };
        self.objective.set(Some(objective));

        let mut built = vec![graphs::forward(ctx, own, &objective)?];
        if most >= BuildType::Grad {
            self.admit(built[0].nodes(), own.is_none())?;
            built.push(graphs::with_gradients(ctx, built[0], &self.state.borrow())?);
        }
        if most == BuildType::Opt {
            built.push(graphs::with_steps(ctx, built[1], &self.state.borrow(), self.max_norm.get())?);
        }
        Ok(Built { objective, graphs: built })
    }

    /// Zeroes the gradients, and with `optimizer` starts that anew too.
    pub fn reset(&self, optimizer: bool) -> Result<()> {
        let state = self.state.borrow();
        set_initial(state.seed, Initial::One)?;
        state.clear_gradients()?;
        if optimizer {
            state.clear_optimizer()?;
            self.steps.set(0);
            self.batches.set(0);
        }
        Ok(())
    }

    pub fn prepare(&self, graph: GraphRef, model: Model) -> Result<()> {
        ensure!(!self.is_fixed(), "the model was fixed by the ctx_compute given to ggml_opt_init");
        self.prepared.set(Some(graph.checked()?));
        self.model.set(Some(model));
        Ok(())
    }

    /// Has the scheduler allocate the graph for the next batch.
    pub fn allocate(&self, backward: bool) -> Result<()> {
        let Config { scheduler, most, period, .. } = self.config;
        ensure!(!self.is_ready.get(), "a graph is already allocated; call ggml_opt_eval first");
        ensure!(
            !backward || most > BuildType::Forward,
            "a context of GGML_OPT_BUILD_TYPE_FORWARD has no backward pass"
        );
        let kind = match backward {
            true if self.batches.get() + 1 >= period => most,
            true => BuildType::Grad,
            false => BuildType::Forward,
        };
        if backward && most == BuildType::Opt && self.batches.get() == 0 {
            self.state.borrow().clear_gradients()?;
        }

        let is_current = |(allocated, graph)| allocated == kind && scheduler.holds(graph);
        if !(self.is_fixed() && self.allocated.get().is_some_and(is_current)) {
            self.allocated.set(None);
            scheduler.reset()?;
            self.passing.reset();
            let graph = self.next_graph(kind)?;
            scheduler.allocate(graph)?;
            self.allocated.set(Some((kind, graph)));
        }
        self.is_ready.set(true);
        Ok(())
    }

    fn next_graph(&self, kind: BuildType) -> Result<GraphRef> {
        let position = BuildType::ALL.partition_point(|&lesser| lesser < kind);
        if self.is_fixed() {
            return graphs::disposable(&self.passing, self.fixed.borrow()[&self.part.get()].graphs[position]);
        }
        self.objective.set(None);
        let unprepared = || error!("there is no graph; call ggml_opt_prepare_alloc before each ggml_opt_alloc");
        Ok(self.build(&self.passing, Some(self.prepared.take().ok_or_else(unprepared)?), kind, None)?.graphs[position])
    }

    /// Computes the allocated graph, and adds its results to `tally`.
    pub fn evaluate(&self, tally: Option<&RefCell<Tally>>) -> Result<()> {
        let Config { scheduler, loss, period, optimizer, .. } = self.config;
        let ready = self.allocated.get().zip(self.objective()).filter(|_| self.is_ready.take());
        let ((kind, graph), objective) =
            ready.ok_or_else(|| error!("no graph is allocated; call ggml_opt_alloc first"))?;
        if kind == BuildType::Opt {
            let params = EpochCounter::refuse_as_settings((self.config.params)())?;
            let (values, settings) = (optimizer.settings(params, self.steps.get() + 1)?, self.state.borrow().settings);
            write_tensor(settings, 0, bytemuck::cast_slice(&values))?;
        }
        ensure!(scheduler.holds(graph), "the scheduler was reset or given another graph since ggml_opt_alloc");
        let status = scheduler.run();
        scheduler.synchronize();
        match status? {
            Status::Success => (),
            // A batch that the client stopped counts for nothing.
            Status::Aborted => return Ok(()),
            failure => bail!("the computation failed: {}", failure.text().to_string_lossy()),
        }
        match kind {
            BuildType::Forward => (),
            BuildType::Grad => self.batches.update(|batches| batches + 1),
            BuildType::Opt => {
                self.steps.update(|steps| steps + 1);
                self.batches.set(0);
            }
        }
        let mean_divisor = (loss != LossType::Sum).then_some(period as usize);
        tally.map_or(Ok(()), |tally| tally.borrow_mut().add(&objective, mean_divisor))
    }
}

/// The rows of `outputs` that belong to the first `count` datapoints of a batch.
fn first_datapoints(ctx: &Context, outputs: TensorRef, count: usize, batch: usize) -> Result<TensorRef> {
    let rows = outputs.layout().rows();
    ensure!(rows.is_multiple_of(batch), "for a partial batch, {outputs} needs rows for each of {batch} datapoints");
    let first_rows = Range { stop: (rows / batch * count) as i64, ..Range::ALL };
    slice(ctx, shaped(ctx, outputs, [outputs.shape()[0], rows, 1, 1])?, &[Range::ALL, first_rows])
}
