//! Reads any bytes as calls of the C interface, makes them in recoverable mode, and checks each outcome.
//! The tests feed it random bytes, and `fuzz/targets/graph.rs` those of the fuzzer.

use std::ffi::CStr;

use ggml::capi::cpu::compute::ggml_graph_compute_with_ctx;
use ggml::capi::ggml::backward::*;
use ggml::capi::ggml::context::*;
use ggml::capi::ggml::graph::*;
use ggml::capi::rs::errors::*;
use ggml::dtype::Type;
use ggml::error::ErrorKind;
use ggml::failure::{Fallback, Status};
use ggml::ops::slice::Range;
use ggml::raw::{CEnum, Raw};
use ggml::tensor::{Context, ContextPtr, Number, Op, TensorFlag, TensorPtr, TensorRef};

use super::constructors::{CONSTRUCTORS, Constructor, SETTERS, SLICES};

const MOST_CALLS: usize = 12;
/// Graphs with a larger tensor are built, but not computed.
const MOST_ELEMENTS: usize = 1 << 14;
const EXTREMES: [i64; 8] = [-1, -2, 65_536, 1 << 30, i32::MAX as i64, i32::MIN as i64, i64::MAX, i64::MIN];

pub struct Script<'a> {
    bytes: &'a [u8],
    ctx: ContextPtr,
    /// The leaves and results so far.
    tensors: Vec<TensorRef>,
    /// What array arguments point to.
    arrays: ([i32; 4], [i64; 4], [Range; 4]),
}

pub trait Argument {
    fn drawn(script: &mut Script) -> Self;
}

impl<'a> Script<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        ggml_rs_set_recoverable(true);
        ggml_rs_clear_error();
        let ctx = ContextPtr::new(Context::new(1 << 18, true).unwrap());
        Self { bytes, ctx, tensors: Vec::new(), arrays: ([0; 4], [0; 4], [Range::ALL; 4]) }
    }

    /// Zero once the bytes have run out.
    pub fn below(&mut self, bound: usize) -> usize {
        self.bytes.split_off_first().map_or(0, |&byte| usize::from(byte) % bound)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn draw<T: Argument>(&mut self) -> T {
        T::drawn(self)
    }

    pub fn with_latest(&mut self, change: impl FnOnce(TensorPtr, &mut Self)) -> TensorPtr {
        let node = self.tensors.last().copied().into();
        change(node, self);
        if ggml_rs_last_error() == ErrorKind::None { node } else { TensorPtr::fallback() }
    }

    fn leaf(&mut self) -> TensorPtr {
        use Type::*;
        let dtype = self.pick(&[F32, F32, F32, F32, F32, F32, F32, I32, I32, F16, F16, BF16, I64, I8, Q8_0, Q4_K]);
        let mut shape = self.tensors.last().map_or([1; 4], |latest| latest.shape());
        for _ in 0..self.pick(&[0, 0, 1, 1, 2, 4]) {
            shape[self.pick(&[0, 0, 0, 1, 1, 2, 3])] = self.pick(&[1, 1, 1, 2, 2, 3, 4, 4, 7, 8, 24, 32, 0, 256]);
        }
        shape[0] = shape[0].next_multiple_of(dtype.block_len());
        let leaf = self.ctx.get().unwrap().new_tensor(dtype, shape).ok();
        leaf.inspect(|leaf| leaf.set_flags(self.pick(&[0, TensorFlag::Param as i32])));
        self.tensors.extend(leaf);
        leaf.into()
    }

    /// A call either works and records nothing, or gives the failed tensor and a message under the function's name.
    pub fn call(&mut self, (name, constructor): Constructor) -> Result<TensorRef, ErrorKind> {
        let result = constructor(self.ctx, self);
        let refusal = take_error(name);
        // SAFETY: the result is the failed tensor, or one of the script's context.
        assert_eq!(unsafe { ggml_rs_is_failed(result) }, refusal.is_some(), "{name}");
        self.tensors.extend(result.get().ok());
        refusal.map_or_else(|| Ok(result.get().unwrap()), Err)
    }

    /// Makes calls until the bytes end, then computes the results. Returns whether that worked.
    pub fn run(&mut self) -> bool {
        let (all, mut calls) = ([CONSTRUCTORS, SLICES, SETTERS].concat(), 0);
        let (threads, trains) = (self.pick(&[1, 1, 2]), self.draw());
        while !self.bytes.is_empty() && calls < MOST_CALLS {
            let constructor = self.pick(&all);
            _ = self.call(constructor);
            calls += 1;
        }
        self.compute(threads, trains)
    }

    pub fn compute(&mut self, threads: i32, trains: bool) -> bool {
        // SAFETY: the context lives as long as the script.
        let graph = unsafe { ggml_new_graph_custom(self.ctx, 256, true) };
        // SAFETY: so do its graph and tensors.
        let expand = |tensor: TensorRef| unsafe { ggml_build_forward_expand(graph, tensor.into()) };
        self.tensors.iter().copied().for_each(expand);
        if let Some(&latest) = self.tensors.last().filter(|_| trains)
            && let Ok(floats) = ggml::ops::copy::cast(self.ctx.get().unwrap(), latest, Type::F32)
            && let Ok(loss) = ggml::ops::reduce::sum(self.ctx.get().unwrap(), floats)
        {
            loss.mark(TensorFlag::Loss);
            expand(loss);
            // SAFETY: there are no accumulators.
            unsafe { ggml_build_backward_expand(self.ctx, graph, std::ptr::null_mut()) };
        }
        let refused = take_error("ggml_").is_some();
        let Some(_memory) = self.allocate() else { return false };
        // SAFETY: `_memory` holds the data of every tensor until this function returns.
        let status = unsafe { ggml_graph_compute_with_ctx(self.ctx, graph, threads) };
        assert_eq!(status == Status::Success, take_error("ggml_graph_compute_with_ctx").is_none());
        assert!(!refused || status != Status::Success, "a graph that failed to build was computed");
        status == Status::Success
    }

    /// Each tensor gets memory of its own, so that a sanitizer sees any access beyond it.
    fn allocate(&mut self) -> Option<Vec<Vec<u8>>> {
        let all: Vec<_> = self.ctx.get().unwrap().tensors().collect();
        let is_slow = |tensor: &TensorRef| match tensor.op() {
            Op::Sleep => tensor.param::<i32>(0) > 100,
            Op::Dsv4HcComb => tensor.param::<i32>(1) > 100,
            _ => false,
        };
        let is_large =
            |tensor: &TensorRef| tensor.shape().iter().map(|&len| len.max(1)).product::<usize>() > MOST_ELEMENTS;
        if all.iter().any(|tensor| is_slow(tensor) || is_large(tensor)) {
            return None;
        }
        let mut memory = Vec::new();
        for tensor in all {
            if tensor.view_src().is_none() {
                memory.push(vec![0; tensor.nbytes()]);
            }
            let data = tensor
                .view_src()
                .map_or(memory.last_mut()?.as_mut_ptr(), |base| base.data().wrapping_add(tensor.view_offset()));
            // SAFETY: the memory has the size of the tensor that owns it, and outlasts the computation.
            unsafe { tensor.set_data(data) };
            if tensor.op() == Op::None && tensor.view_src().is_none() && !tensor.dtype().is_quantized() {
                let value = self.pick(&[0.0, 1.0, 0.5, -1.0, 3.0, 1e30, f64::NEG_INFINITY, f64::NAN]);
                tensor.fill(Number::Float(value)).unwrap();
            }
        }
        Some(memory)
    }
}

impl Drop for Script<'_> {
    fn drop(&mut self) {
        // SAFETY: nothing of the context is used again.
        unsafe { ggml_free(self.ctx) }
    }
}

/// Clears the recorded error, whose message must start with `function`.
pub fn take_error(function: &str) -> Option<ErrorKind> {
    let kind = Some(ggml_rs_last_error()).filter(|&kind| kind != ErrorKind::None)?;
    // SAFETY: the message lives until it is cleared.
    let message = unsafe { CStr::from_ptr(ggml_rs_last_error_message()) }.to_string_lossy().into_owned();
    let cause = message.split_once(": ").filter(|(name, _)| name.starts_with(function));
    assert!(cause.is_some_and(|(_, cause)| !cause.is_empty()), "{function} says: {message}");
    ggml_rs_clear_error();
    Some(kind)
}

macro_rules! arguments {
    ($($type:ty: |$script:ident| $value:expr;)+) => {$(
        impl Argument for $type {
            fn drawn($script: &mut Script) -> Self {
                $value
            }
        }
    )+};
}

arguments! {
    bool: |s| s.below(2) == 1;
    i64: |s| if s.below(16) == 15 { s.pick(&EXTREMES) } else { s.pick(&[1, 1, 1, 0, 0, 2, 2, 3, 4, 8, 10, 32]) };
    i32: |s| s.draw::<i64>().clamp(i32::MIN.into(), i32::MAX.into()) as i32;
    u32: |s| s.below(4) as u32 | (s.below(5) as u32) << 8;
    usize: |s| (s.draw::<i64>() as usize).wrapping_mul(s.pick(&[4, 4, 16, 2, 1]));
    f32: |s| s.pick(&[1.0, 0.0, 0.0, 0.5, 2.0, 8.0, 1e-6, -1.0, 3e9, f32::MAX, f32::INFINITY, f32::NAN]);
    TensorPtr: |s| match s.below(64) {
        63 => TensorPtr::fallback(),
        62 => TensorPtr::NULL,
        choice @ 32.. if !s.tensors.is_empty() => {
            let age = if choice < 52 { 0 } else { s.below(s.tensors.len()) };
            s.tensors[s.tensors.len() - 1 - age].into()
        }
        _ => s.leaf(),
    };
    *mut i32: |s| {
        s.arrays.0 = [(); 4].map(|()| s.draw());
        s.arrays.0.as_mut_ptr()
    };
    *mut i64: |s| {
        s.arrays.1 = [(); 4].map(|()| s.draw());
        s.arrays.1.as_mut_ptr()
    };
    *const Range: |s| {
        let mut bound = || [s.draw(), -1, Range::OMIT][s.below(3)];
        s.arrays.2 = [(); 4].map(|()| Range { start: bound(), stop: bound(), step: bound() });
        s.arrays.2.as_ptr()
    };
}

impl<E: CEnum> Argument for Raw<E> {
    fn drawn(script: &mut Script) -> Self {
        Self::new(if script.below(4) == 3 { script.below(48) as i32 - 1 } else { script.below(2) as i32 })
    }
}
