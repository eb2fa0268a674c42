//! With `unsafe`, `ggml::capi` alone is enough to build and compute a graph.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use ggml::capi::cpu::{compute::*, elements::*};
use ggml::capi::ggml::ops::{custom::*, matmul::*};
use ggml::capi::ggml::{context::*, graph::*, types::*};
use ggml::capi::{ComputePlan, GGML_DEFAULT_N_THREADS, PoolPtr, Status, TensorPtr, Type};

unsafe extern "C-unwind" fn halve(result: TensorPtr, source: TensorPtr, _: c_int, _: c_int, _: *mut c_void) {
    // SAFETY: both are tensors of the running graph.
    unsafe { ggml_set_f32(result, ggml_get_f32_1d(source, 0) / 2.0) };
}

fn main() {
    assert_eq!(ggml_type_size(Type::F32.into()), 4);
    // SAFETY: everything lives in `ctx`, which is freed last.
    unsafe {
        let ctx = ggml_init(InitParams { mem_size: 1 << 20, mem_buffer: null_mut(), no_alloc: false });
        let a = ggml_set_f32(ggml_new_tensor_2d(ctx, Type::F32.into(), 3, 2), 2.0);
        let result = ggml_map_custom1(ctx, ggml_mul_mat(ctx, a, a), Some(halve), 1, null_mut());
        let graph = ggml_new_graph(ctx);
        ggml_build_forward_expand(graph, result);
        let mut plan: ComputePlan = ggml_graph_plan(graph, GGML_DEFAULT_N_THREADS, PoolPtr::NULL);
        assert_eq!(ggml_graph_compute(graph, &mut plan), Status::Success);
        assert_eq!(*(*result.as_ptr()).data.cast::<f32>(), 6.0);
        ggml_free(ctx);
    }
}
