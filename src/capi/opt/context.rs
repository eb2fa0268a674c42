//! Optimization contexts.

use std::ffi::{c_char, c_void};

use super::result::TallyPtr;
use crate::capi::args::array;
use crate::capi::backend::scheduler::SchedulerPtr;
use crate::capi::boxed::Boxed;
use crate::error::Result;
use crate::failure::or_abort;
use crate::graph::GraphPtr;
use crate::opt::{
    BuildType, Config, Model, Optimizer, OptimizerParams, RawBuildType, RawLossType, RawOptimizer, Trainer,
};
use crate::tensor::{ContextPtr, TensorPtr};

/// C: ggml_opt_context_t
pub type TrainerPtr = Boxed<Trainer<'static>>;

impl TrainerPtr {
    pub(crate) fn get(&self) -> Result<&Trainer<'static>> {
        self.named("optimization context")
    }
}

/// Gives the optimizer's settings before each of its steps.
///
/// C: ggml_opt_get_optimizer_params in ggml-opt.h
pub type GetOptimizerParams = Option<unsafe extern "C-unwind" fn(userdata: *mut c_void) -> OptimizerParams>;

/// How to train. Start from `ggml_opt_default_params`.
///
/// C: struct ggml_opt_params in ggml-opt.h
#[repr(C)]
#[derive(Clone, Copy)]
pub struct OptParams {
    /// Runs the graphs, and must outlive the optimization context. Its first backend holds the optimizer's state.
    pub backend_sched: SchedulerPtr,
    /// Set this and the two tensors for static graphs, which are built once. Leave all three NULL to build a graph for
    /// each batch. It is the `no_alloc` context of the model's nodes; nothing is added to it.
    pub ctx_compute: ContextPtr,
    /// Allocated like the parameters, with a row for each datapoint of a batch.
    pub inputs: TensorPtr,
    pub outputs: TensorPtr,
    pub loss_type: RawLossType,
    pub build_type: RawBuildType,
    /// Training batches whose gradients add up for each step of the optimizer.
    pub opt_period: i32,
    pub get_opt_pars: GetOptimizerParams,
    /// Passed to `get_opt_pars`.
    pub get_opt_pars_ud: *mut c_void,
    pub optimizer: RawOptimizer,
}

impl OptParams {
    /// # Safety
    /// The scheduler, the callback and its data outlive the result.
    pub(crate) unsafe fn config(self) -> Result<Config<'static>> {
        let (callback, data) = (self.get_opt_pars, self.get_opt_pars_ud);
        let most = self.build_type.get()?;
        ensure!(callback.is_some() || most < BuildType::Opt, "get_opt_pars is NULL");
        Ok(Config {
            // SAFETY: the caller's promise.
            scheduler: unsafe { &*std::ptr::from_ref(self.backend_sched.get()?) },
            loss: self.loss_type.get()?,
            ignored_class: None,
            most,
            period: self.opt_period.into(),
            optimizer: self.optimizer.get()?,
            // SAFETY: as above.
            params: Box::new(move || callback.map(|callback| unsafe { callback(data) }).unwrap_or_default()),
        })
    }

    pub(crate) fn fixed_model(self) -> Result<Option<Model>> {
        match (self.ctx_compute.optional(), self.inputs.optional()?, self.outputs.optional()?) {
            (Some(_), Some(inputs), Some(outputs)) => Ok(Some(Model { inputs, outputs })),
            (None, None, None) => Ok(None),
            _ => bail!("ctx_compute, inputs and outputs must be all set or all NULL"),
        }
    }
}

/// A learning rate of 0.001 without weight decay; for AdamW, betas of 0.9 and 0.999 and an eps of 1e-8. `userdata` is
/// ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_get_default_optimizer_params(userdata: *mut c_void) -> OptimizerParams {
    let _ = userdata;
    OptimizerParams::default()
}

/// The `struct ggml_opt_optimizer_params` that `userdata` points to.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_get_constant_optimizer_params(userdata: *mut c_void) -> OptimizerParams {
    // SAFETY: the caller's pointer is to such a struct.
    or_abort(|| Ok(unsafe { array(userdata.cast::<OptimizerParams>(), 1, "pointer to the settings") }?[0]))
}

/// AdamW with the default settings and a step after every batch, on graphs that are built for each batch.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_default_params(
    backend_sched: SchedulerPtr,
    loss_type: RawLossType,
) -> OptParams {
    OptParams {
        backend_sched,
        ctx_compute: ContextPtr::NULL,
        inputs: TensorPtr::NULL,
        outputs: TensorPtr::NULL,
        loss_type,
        build_type: BuildType::Opt.into(),
        opt_period: 1,
        get_opt_pars: Some(ggml_opt_get_default_optimizer_params),
        get_opt_pars_ud: std::ptr::null_mut(),
        optimizer: Optimizer::Adamw.into(),
    }
}

/// An optimization context, which trains the allocated tensors that `ggml_set_param` has marked.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_init(params: OptParams) -> TrainerPtr {
    // SAFETY: the caller keeps what `params` names alive.
    or_abort(|| Trainer::new(unsafe { params.config() }?, params.fixed_model()?).map(Boxed::new))
}

/// Frees an optimization context and its tensors. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_free(opt_ctx: TrainerPtr) {
    // SAFETY: the caller gives the object up.
    unsafe { opt_ctx.free() }
}

/// Zeroes the gradients. With `optimizer`, also its moments and its counts of steps and batches.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_reset(opt_ctx: TrainerPtr, optimizer: bool) {
    or_abort(|| opt_ctx.get()?.reset(optimizer))
}

/// Whether the graphs were built once. If not, the tensors of a context last until the next `ggml_opt_alloc`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_static_graphs(opt_ctx: TrainerPtr) -> bool {
    or_abort(|| Ok(opt_ctx.get()?.is_fixed()))
}

/// The model's inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_inputs(opt_ctx: TrainerPtr) -> TensorPtr {
    or_abort(|| Ok(opt_ctx.get()?.model().map(|model| model.inputs))).into()
}

/// The model's outputs. With static graphs they can be read only if the caller has allocated them.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_outputs(opt_ctx: TrainerPtr) -> TensorPtr {
    or_abort(|| Ok(opt_ctx.get()?.model().map(|model| model.outputs))).into()
}

/// The F32 tensor to fill with labels, in the shape of the outputs, or NULL if the loss takes none.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_labels(opt_ctx: TrainerPtr) -> TensorPtr {
    or_abort(|| Ok(opt_ctx.get()?.objective().and_then(|objective| objective.labels))).into()
}

/// The last batch's loss. A mean is divided by `opt_period`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_loss(opt_ctx: TrainerPtr) -> TensorPtr {
    or_abort(|| Ok(opt_ctx.get()?.objective().map(|objective| objective.loss))).into()
}

/// The I32 class that each datapoint was given, or NULL unless the loss is cross entropy.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_pred(opt_ctx: TrainerPtr) -> TensorPtr {
    or_abort(|| Ok(opt_ctx.get()?.objective().and_then(|objective| objective.predictions))).into()
}

/// The I64 count of predictions that match their labels, or NULL unless the loss is cross entropy.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_ncorrect(opt_ctx: TrainerPtr) -> TensorPtr {
    or_abort(|| Ok(opt_ctx.get()?.objective().and_then(|objective| objective.correct))).into()
}

/// The tensor in which a parameter's gradient adds up, or NULL. Static graphs with a step after every batch keep none.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_grad_acc(opt_ctx: TrainerPtr, node: TensorPtr) -> TensorPtr {
    or_abort(|| Ok(opt_ctx.get()?.accumulator(node.get()?))).into()
}

/// The context's optimizer.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_context_optimizer_type(opt_ctx: TrainerPtr) -> Optimizer {
    or_abort(|| Ok(opt_ctx.get()?.config.optimizer))
}

/// "adamw", "sgd" or "undefined".
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_opt_optimizer_name(optimizer: RawOptimizer) -> *const c_char {
    optimizer.get().map_or(c"undefined", Optimizer::name).as_ptr()
}

/// Without static graphs, names the model for the next `ggml_opt_alloc`. Nothing is added to `gf` or `ctx_compute`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_prepare_alloc(
    opt_ctx: TrainerPtr,
    ctx_compute: ContextPtr,
    gf: GraphPtr,
    inputs: TensorPtr,
    outputs: TensorPtr,
) {
    let _ = ctx_compute;
    or_abort(|| opt_ctx.get()?.prepare(gf.get()?, Model { inputs: inputs.get()?, outputs: outputs.get()? }))
}

/// Allocates the graph for one batch, to train on if `backward`. Then fill the inputs and labels, and call
/// `ggml_opt_eval`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_alloc(opt_ctx: TrainerPtr, backward: bool) {
    or_abort(|| opt_ctx.get()?.allocate(backward))
}

/// Computes the allocated batch, and adds it to `result` unless that is NULL. Every `opt_period` training batches, the
/// optimizer steps.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_eval(opt_ctx: TrainerPtr, result: TallyPtr) {
    or_abort(|| opt_ctx.get()?.evaluate(result.optional()))
}
