//! Additions to `ggml-opt.h`.

use std::ffi::c_char;

use crate::capi::args::string;
use crate::capi::boxed::Boxed;
use crate::capi::opt::context::{OptParams, TrainerPtr};
use crate::capi::opt::dataset::DatasetPtr;
use crate::failure::{or_abort, or_report};
use crate::gguf::BLOB_NAME;
use crate::opt::{Config, Trainer};
use crate::sys::file::path_of;
use crate::tensor::{ConstContextPtr, TensorPtr};

/// The tensor of `ctx` after `previous`, or after NULL the first, or NULL at the end. It passes over the "binary blob", in
/// which `gguf_init_from_file` keeps the data of all the others.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_next_weight(ctx: ConstContextPtr, previous: TensorPtr) -> TensorPtr {
    or_abort(|| {
        let ctx = ctx.get()?;
        // SAFETY: the caller passes a tensor of this context.
        let after = |&tensor: &_| unsafe { ctx.tensor_after(tensor) };
        let next = previous.optional()?.as_ref().map_or_else(|| ctx.tensors().next(), after);
        Ok(std::iter::successors(next, after).find(|tensor| !tensor.is_named(BLOB_NAME)))
    })
    .into()
}

/// `ggml_opt_init` for cross entropy whose labels are I32 class indices, one for each row of the outputs. Those that equal
/// `ignored` count for neither the loss nor the accuracy.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_opt_init_classes(params: OptParams, ignored: i32) -> TrainerPtr {
    or_abort(|| {
        // SAFETY: the caller keeps what `params` names alive.
        let config = Config { ignored_class: Some(ignored), ..unsafe { params.config() }? };
        Trainer::new(config, params.fixed_model()?).map(Boxed::new)
    })
}

/// From the next step on, gradients whose joint length is above `max_norm` are scaled down to it. 0 turns that off.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_opt_clip_gradients(opt_ctx: TrainerPtr, max_norm: f32) {
    or_abort(|| opt_ctx.get()?.set_max_norm((max_norm != 0.0).then_some(max_norm)))
}

/// Writes a safetensors file with the parameters of `model`, which need distinct names, and all that the optimizer knows:
/// moments, gradients that have added up, its counts and its shuffler. Unless `dataset` is NULL, its order is written too.
/// On a failure it reports the reason and returns false, and an earlier file stays whole.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_opt_save(
    opt_ctx: TrainerPtr,
    model: ConstContextPtr,
    dataset: DatasetPtr,
    path: *const c_char,
) -> bool {
    or_report(|| {
        // SAFETY: the path is a string.
        let path = path_of(unsafe { string(path, "path") }?)?;
        opt_ctx.get()?.save(path, model.get()?, dataset.optional()).map(|()| true)
    })
}

/// Restores what `ggml_rs_opt_save` wrote, so that training goes on to the same bits. If the file does not fit, it reports
/// the reason, changes nothing and returns false.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_opt_load(
    opt_ctx: TrainerPtr,
    model: ConstContextPtr,
    dataset: DatasetPtr,
    path: *const c_char,
) -> bool {
    or_report(|| {
        // SAFETY: the path is a string.
        let path = path_of(unsafe { string(path, "path") }?)?;
        opt_ctx.get()?.load(path, model.get()?, dataset.optional()).map(|()| true)
    })
}
