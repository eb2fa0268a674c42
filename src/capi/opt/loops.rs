//! Whole epochs and training runs.

use super::context::{GetOptimizerParams, OptParams, TrainerPtr, ggml_opt_default_params};
use super::dataset::DatasetPtr;
use super::result::TallyPtr;
use crate::capi::backend::scheduler::SchedulerPtr;
use crate::failure::or_abort;
use crate::opt::{self, EpochCounter, Fit, Model, Progress, RawLossType, RawOptimizer};
use crate::tensor::{ContextPtr, TensorPtr};

/// Called after batch `ibatch` of the `ibatch_max` in the training or the validation part of an epoch, counting from 1.
/// That part began when `ggml_time_us` was `t_start_us`.
///
/// C: ggml_opt_epoch_callback in ggml-opt.h
pub type EpochCallback = Option<
    unsafe extern "C-unwind" fn(
        train: bool,
        opt_ctx: TrainerPtr,
        dataset: DatasetPtr,
        result: TallyPtr,
        ibatch: i64,
        ibatch_max: i64,
        t_start_us: i64,
    ),
>;

/// Trains on the first `idata_split` datapoints, or on all if that is negative, and evaluates the rest. The last batch of
/// each part may be partial. The context has static graphs. The results and the callbacks may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_epoch(
    opt_ctx: TrainerPtr,
    dataset: DatasetPtr,
    result_train: TallyPtr,
    result_eval: TallyPtr,
    idata_split: i64,
    callback_train: EpochCallback,
    callback_eval: EpochCallback,
) {
    let after_batch = |Progress { training, done, total, start_micros }| {
        if let (Some(callback), result) =
            if training { (callback_train, result_train) } else { (callback_eval, result_eval) }
        {
            // SAFETY: the caller's callback takes the caller's own objects.
            unsafe { callback(training, opt_ctx, dataset, result, done, total, start_micros) }
        }
    };
    let tallies = [result_train.optional(), result_eval.optional()];
    or_abort(|| opt::epoch(opt_ctx.get()?, dataset.get()?, idata_split.try_into().ok(), tallies, after_batch))
}

/// A `ggml_opt_epoch_callback` that draws a progress bar on the standard error.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_epoch_callback_progress_bar(
    train: bool,
    opt_ctx: TrainerPtr,
    dataset: DatasetPtr,
    result: TallyPtr,
    ibatch: i64,
    ibatch_max: i64,
    t_start_us: i64,
) {
    let _ = dataset;
    let progress = Progress { training: train, done: ibatch, total: ibatch_max, start_micros: t_start_us };
    or_abort(|| opt_ctx.get().map(|trainer| progress.show(trainer, result.optional())))
}

/// Trains a model for `nepoch` shuffled epochs. The parameters and `inputs`, [ne_datapoint, batch], are allocated;
/// `outputs` and the other nodes are in the `no_alloc` context `ctx_compute`.
///
/// The optimizer steps every `nbatch_logical` datapoints: the batch, or a multiple of it that divides the dataset.
/// `get_opt_pars` is passed a pointer to the `int64_t` epoch, counted from 1. That leaves no way to pass settings to
/// `ggml_opt_get_constant_optimizer_params`, so that is refused before the first step. The share `val_split` of the
/// dataset is only evaluated. Unless `silent`, progress goes to the standard error.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_fit(
    backend_sched: SchedulerPtr,
    ctx_compute: ContextPtr,
    inputs: TensorPtr,
    outputs: TensorPtr,
    dataset: DatasetPtr,
    loss_type: RawLossType,
    optimizer: RawOptimizer,
    get_opt_pars: GetOptimizerParams,
    nepoch: i64,
    nbatch_logical: i64,
    val_split: f32,
    silent: bool,
) {
    // SAFETY: the scheduler is only copied into the result.
    let defaults = unsafe { ggml_opt_default_params(backend_sched, loss_type) };
    let epoch = EpochCounter::default();
    let get_opt_pars_ud = std::ptr::from_ref(&epoch).cast_mut().cast();
    let params = OptParams { ctx_compute, get_opt_pars, get_opt_pars_ud, optimizer, ..defaults };
    let run = Fit { epochs: nepoch, current_epoch: &epoch, step_len: nbatch_logical, validation: val_split, silent };
    or_abort(|| {
        let model = Model { inputs: inputs.get()?, outputs: outputs.get()? };
        // SAFETY: the trainer ends before this call does.
        opt::fit(unsafe { params.config() }?, model, dataset.get()?, run)
    })
}
