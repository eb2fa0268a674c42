//! Results.

use std::cell::RefCell;

use crate::capi::args::array_mut;
use crate::capi::boxed::Boxed;
use crate::error::Result;
use crate::failure::or_abort;
use crate::opt::{Estimate, Tally};

/// C: ggml_opt_result_t
pub type TallyPtr = Boxed<RefCell<Tally>>;

impl TallyPtr {
    pub(super) fn get(&self) -> Result<&RefCell<Tally>> {
        self.named("result")
    }
}

/// An empty result, to which `ggml_opt_eval` adds each batch.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_result_init() -> TallyPtr {
    Boxed::new(RefCell::default())
}

/// Frees a result. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_result_free(result: TallyPtr) {
    // SAFETY: the caller gives the object up.
    unsafe { result.free() }
}

/// Empties a result.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_result_reset(result: TallyPtr) {
    or_abort(|| result.get().map(|tally| drop(tally.take())))
}

/// Writes the number of datapoints.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_result_ndata(result: TallyPtr, ndata: *mut i64) {
    // SAFETY: the caller's pointer is writable.
    or_abort(|| unsafe { store(ndata, &[result.get()?.borrow().datapoints as i64]) })
}

/// Writes the loss: the total for `GGML_OPT_LOSS_TYPE_SUM`, else the mean. Unless `unc` is NULL it gets the standard
/// error of a mean, or for a total the standard deviation of the batches. That is NaN before the second batch.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_result_loss(result: TallyPtr, loss: *mut f64, unc: *mut f64) {
    // SAFETY: the caller's pointers are null or writable.
    or_abort(|| unsafe { store_estimate(result.get()?.borrow().loss(), loss, unc) })
}

/// Writes the predicted class of each datapoint. Only cross entropy makes predictions.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_result_pred(result: TallyPtr, pred: *mut i32) {
    // SAFETY: the caller's array has an item for each datapoint.
    or_abort(|| unsafe { store(pred, &result.get()?.borrow().predictions) })
}

/// Writes the share of right predictions, or NaN if there are none. Unless `unc` is NULL it gets the standard error.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_opt_result_accuracy(result: TallyPtr, accuracy: *mut f64, unc: *mut f64) {
    // SAFETY: the caller's pointers are null or writable.
    or_abort(|| unsafe { store_estimate(result.get()?.borrow().accuracy(), accuracy, unc) })
}

/// # Safety
/// `target` is null or has room for `values`.
unsafe fn store<T: Copy>(target: *mut T, values: &[T]) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { array_mut(target, values.len(), "output pointer") }.map(|target| target.copy_from_slice(values))
}

/// # Safety
/// Each pointer is null or writable.
unsafe fn store_estimate(estimate: Estimate, value: *mut f64, error: *mut f64) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        store(value, &[estimate.value])?;
        if error.is_null() { Ok(()) } else { store(error, &[estimate.error]) }
    }
}
