//! Graphs that are built once, gradients and optimizers, for lazy arrays.

use std::ffi::c_char;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{ArrayPtr, arrays, made};
use crate::capi::args::{array_mut, string};
use crate::capi::boxed::Boxed;
use crate::capi::rs::checkpoint::CheckpointPtr;
use crate::error::Result;
use crate::failure::{or_abort, or_report};
use crate::lazy::{self, Graph, Group, Tensor};
use crate::opt::{OptimizerParams, RawOptimizer};
use crate::sys::file::path_of;

/// C: struct ggml_rs_graph *
pub type ArrayGraphPtr = Boxed<Mutex<Graph>>;

/// C: struct ggml_rs_optimizer *
pub type ArrayOptimizerPtr = Boxed<Mutex<lazy::Optimizer>>;

/// It does not wait, since the other user may be this thread, in the callback that interrupts it.
fn exclusive(graph: &ArrayGraphPtr) -> Result<MutexGuard<'_, Graph>> {
    graph.named("graph")?.try_lock().map_err(|_| error!("the graph is in use by another call"))
}

/// No callback runs while it is held, so only another thread can have it.
fn locked(optimizer: &ArrayOptimizerPtr) -> Result<MutexGuard<'_, lazy::Optimizer>> {
    Ok(optimizer.named("optimizer")?.lock().unwrap_or_else(PoisonError::into_inner))
}

fn hand_over(results: Vec<Tensor>, room: &mut [ArrayPtr]) -> bool {
    room.iter_mut().zip(results).for_each(|(place, result)| *place = Boxed::new(result));
    true
}

/// An array without values, of the type and shape of `example`, to be an input of `ggml_rs_graph_new`.
///
/// From a thread's first stand-in until that call, what it derives from parameters follows them, and cannot be read.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_stand_in(example: ArrayPtr) -> ArrayPtr {
    made(|| Ok(example.get()?.stand_in()))
}

/// Whether an array depends on a stand-in, or on a parameter that a graph follows, so that it has no values to read.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_is_traced(a: ArrayPtr) -> bool {
    or_abort(|| Ok(a.get()?.is_traced()))
}

/// Builds the computation of `outputs` from `stand_ins`, and gives it its memory, once. It keeps the weights that it uses
/// alive, and sees the latest values of the parameters that were read since its first stand-in was made.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_graph_new(
    n_inputs: usize,
    stand_ins: *const ArrayPtr,
    n_outputs: usize,
    outputs: *const ArrayPtr,
) -> ArrayGraphPtr {
    or_abort(|| {
        // SAFETY: the lists have those lengths.
        let lists = unsafe { [arrays(stand_ins, n_inputs)?, arrays(outputs, n_outputs)?] };
        let [stand_ins, outputs]: [Vec<_>; 2] = lists.map(|list| list.into_iter().cloned().collect());
        Ok(Boxed::new(Mutex::new(Graph::between(stand_ins, &outputs)?)))
    })
}

/// Computes a graph for arrays like its stand-ins, and writes a new reference for each output. Returns whether that worked.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_graph_run(
    graph: ArrayGraphPtr,
    n_inputs: usize,
    inputs: *const ArrayPtr,
    n_outputs: usize,
    outputs: *mut ArrayPtr,
) -> bool {
    or_abort(|| {
        let mut graph = exclusive(&graph)?;
        ensure!(n_outputs == graph.output_count(), "the graph has {} outputs, not {n_outputs}", graph.output_count());
        // SAFETY: the lists have those lengths, and the inputs are done with before the outputs are written.
        unsafe {
            Ok(hand_over(graph.run(&arrays(inputs, n_inputs)?)?, array_mut(outputs, n_outputs, "list of outputs")?))
        }
    })
}

/// Frees a graph. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_graph_free(graph: ArrayGraphPtr) {
    // SAFETY: the caller gives the object up.
    unsafe { graph.free() }
}

/// An F32 copy that can be trained. An optimizer changes its values; arrays that were derived earlier keep theirs.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_parameter(a: ArrayPtr) -> ArrayPtr {
    made(|| a.get()?.parameter())
}

/// Whether an array came from `ggml_rs_array_parameter`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_is_parameter(a: ArrayPtr) -> bool {
    or_abort(|| Ok(a.get()?.is_parameter()))
}

/// Whether an array is a parameter, or a gradient would flow from it to one.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_needs_gradient(a: ArrayPtr) -> bool {
    or_abort(|| Ok(a.get()?.needs_gradient()))
}

/// Gives a parameter new values, which are broadcast to its shape.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_assign(parameter: ArrayPtr, values: ArrayPtr) {
    or_abort(|| parameter.get()?.assign(values.get()?))
}

/// Marks where a part begins whose intermediate results are computed again for the gradient, instead of being kept.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_rs_array_begin_checkpoint() -> u64 {
    lazy::next_serial()
}

/// The same values as `a`, which is a result of the part that began at `mark`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_end_checkpoint(a: ArrayPtr, mark: u64) -> ArrayPtr {
    made(|| a.get()?.checkpoint_since(mark))
}

/// Computes an array, and returns its values as a constant that no gradient flows through.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_detach(a: ArrayPtr) -> ArrayPtr {
    made(|| a.get()?.detach())
}

/// Computes a loss of one element, and writes a new reference to its gradient for each parameter. Returns whether that worked.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_gradients(
    loss: ArrayPtr,
    n_parameters: usize,
    parameters: *const ArrayPtr,
    gradients: *mut ArrayPtr,
) -> bool {
    // SAFETY: both lists have that length, and the first is done with before the second is written.
    or_abort(|| unsafe {
        let found = loss.get()?.gradients(&arrays(parameters, n_parameters)?)?;
        Ok(hand_over(found, array_mut(gradients, n_parameters, "list of gradients")?))
    })
}

/// An optimizer for the parameters among `weights`, with the settings of `ggml_opt_get_default_optimizer_params`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_optimizer_new(
    r#type: RawOptimizer,
    weights: CheckpointPtr,
) -> ArrayOptimizerPtr {
    let rate = OptimizerParams::default().adamw.alpha;
    or_abort(|| Ok(Boxed::new(Mutex::new(lazy::Optimizer::new(r#type.get()?, &weights.weights()?, rate)?))))
}

/// Sets what later steps use. Gradients whose joint length is above `max_norm` are scaled down to it, unless that is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_optimizer_configure(
    optimizer: ArrayOptimizerPtr,
    params: OptimizerParams,
    max_norm: f32,
) {
    or_abort(|| {
        let mut optimizer = locked(&optimizer)?;
        optimizer.configure(params);
        optimizer.max_grad_norm = (max_norm != 0.0).then_some(max_norm);
        Ok(())
    })
}

/// Lets the parameters among `members` have settings of their own, and returns the group's number.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_optimizer_add_group(
    optimizer: ArrayOptimizerPtr,
    members: CheckpointPtr,
) -> usize {
    or_abort(|| locked(&optimizer)?.add_group(&members.weights()?, Group::default()))
}

/// Sets what later steps use for a group. Only gradient descent has a momentum.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_optimizer_configure_group(
    optimizer: ArrayOptimizerPtr,
    group: usize,
    params: OptimizerParams,
    momentum: f32,
    nesterov: bool,
) {
    or_abort(|| {
        let mut optimizer = locked(&optimizer)?;
        let settings = Group { momentum: Some(momentum), nesterov: Some(nesterov), ..optimizer.group_of(params) };
        *optimizer.groups().get_mut(group).ok_or_else(|| error!(OutOfRange: "there is no group {group}"))? = settings;
        Ok(())
    })
}

/// Computes `loss` and its gradients, and changes the parameters. Returns whether that worked; if not, nothing has changed.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_optimizer_step(optimizer: ArrayOptimizerPtr, loss: ArrayPtr) -> bool {
    or_abort(|| {
        // It is not held while the gradients are computed, so that the callback which interrupts that can save it.
        let parameters = locked(&optimizer)?.parameters();
        let gradients = loss.get()?.used_gradients(&parameters.iter().collect::<Vec<_>>())?;
        locked(&optimizer)?.update(&gradients).map(|()| true)
    })
}

/// A step with gradients of your own, under the names of the parameters.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_optimizer_apply(
    optimizer: ArrayOptimizerPtr,
    gradients: CheckpointPtr,
) -> bool {
    or_abort(|| {
        let gradients = gradients.weights()?;
        Tensor::eval(&gradients.iter().map(|(_, gradient)| gradient).collect::<Vec<_>>())?;
        locked(&optimizer)?.apply(&gradients).map(|()| true)
    })
}

/// The steps so far, with those before a load.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_optimizer_steps(optimizer: ArrayOptimizerPtr) -> u64 {
    or_abort(|| Ok(locked(&optimizer)?.steps()))
}

/// Writes the parameters, the moments and the count of steps, and fails as `ggml_rs_opt_save` does.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_optimizer_save(optimizer: ArrayOptimizerPtr, path: *const c_char) -> bool {
    // SAFETY: the path is a string.
    or_report(|| locked(&optimizer)?.save(path_of(unsafe { string(path, "path") }?)?).map(|()| true))
}

/// `ggml_rs_optimizer_save` that also writes the arrays of `others`, such as the running statistics of a batch norm.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_optimizer_save_with(
    optimizer: ArrayOptimizerPtr,
    path: *const c_char,
    others: CheckpointPtr,
) -> bool {
    or_report(|| {
        // SAFETY: the path is a string.
        let path = path_of(unsafe { string(path, "path") }?)?;
        locked(&optimizer)?.save_with(path, &others.weights()?).map(|()| true)
    })
}

/// Restores what `ggml_rs_optimizer_save` wrote, and fails as `ggml_rs_opt_load` does.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_optimizer_load(optimizer: ArrayOptimizerPtr, path: *const c_char) -> bool {
    // SAFETY: the path is a string.
    or_report(|| locked(&optimizer)?.load(path_of(unsafe { string(path, "path") }?)?).map(|()| true))
}

/// Frees an optimizer. Its parameters keep their values. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_optimizer_free(optimizer: ArrayOptimizerPtr) {
    // SAFETY: the caller gives the object up.
    unsafe { optimizer.free() }
}
