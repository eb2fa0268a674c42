//! Calls the client's function that a custom node holds in its `op_params`.

use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::OnceLock;

use bytemuck::{Pod, Zeroable};

use super::{Exec, Node};
use crate::error::Result;
use crate::sys::exception;
use crate::tensor::{ConstTensorPtr, Op, TensorPtr, TensorRef};

/// Computes part `ith` of `nth` of `dst` from `a`.
///
/// C: ggml_custom1_op_t in ggml.h
pub type Custom1Op = Option<
    unsafe extern "C-unwind" fn(dst: TensorPtr, a: ConstTensorPtr, ith: c_int, nth: c_int, userdata: *mut c_void),
>;

/// Computes part `ith` of `nth` of `dst` from `a` and `b`.
///
/// C: ggml_custom2_op_t in ggml.h
pub type Custom2Op = Option<
    unsafe extern "C-unwind" fn(
        dst: TensorPtr,
        a: ConstTensorPtr,
        b: ConstTensorPtr,
        ith: c_int,
        nth: c_int,
        userdata: *mut c_void,
    ),
>;

/// Computes part `ith` of `nth` of `dst` from `a`, `b` and `c`.
///
/// C: ggml_custom3_op_t in ggml.h
pub type Custom3Op = Option<
    unsafe extern "C-unwind" fn(
        dst: TensorPtr,
        a: ConstTensorPtr,
        b: ConstTensorPtr,
        c: ConstTensorPtr,
        ith: c_int,
        nth: c_int,
        userdata: *mut c_void,
    ),
>;

/// Computes part `ith` of `nth` of `dst`, whose operands are in `dst->src`.
///
/// C: ggml_custom_op_t in ggml.h
pub type CustomOp = Option<unsafe extern "C-unwind" fn(dst: TensorPtr, ith: c_int, nth: c_int, userdata: *mut c_void)>;

/// `GGML_N_TASKS_MAX`
const ALL_THREADS: i32 = -1;

/// A function that its client has vouched for. Safe code cannot make one up.
#[derive(Clone, Copy)]
pub struct Callback(Params);

/// The `op_params` of a custom node.
#[repr(C, packed(4))]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Params {
    function: usize,
    tasks: i32,
    padding: [u8; size_of::<usize>() - 4],
    userdata: usize,
}

impl Callback {
    /// # Safety
    /// `function` has the type that suits the op of the node that gets these parameters, and any thread may call it
    /// with `userdata` whenever that node is computed.
    pub unsafe fn new(function: Option<*const ()>, tasks: i32, userdata: *mut c_void) -> Result<Self> {
        let (function, userdata) =
            (function.map_or(0, |function| function.expose_provenance()), userdata.expose_provenance());
        Params { function, tasks, userdata, ..Params::zeroed() }.checked().map(Self)
    }

    /// Turns a fresh leaf into a node that calls the function.
    pub fn attach(self, node: TensorRef, op: Op) -> TensorRef {
        // SAFETY: promised to `new`.
        unsafe { node.set_op_and_params(op, self.0) };
        node
    }
}

impl Params {
    fn checked(self) -> Result<Self> {
        let Self { function, tasks, .. } = self;
        ensure!(function != 0, "the function is NULL");
        // Upstream runs a `ggml_custom_4d` of 0 tasks, so that counts as one.
        ensure!(tasks >= ALL_THREADS, "n_tasks must be a count or GGML_N_TASKS_MAX, not {tasks}");
        Ok(self)
    }
}

impl Exec<'_> {
    /// Runs a custom node. Each call has a thread of its own.
    /// If calls throw, the first exception goes on from this thread once they have all ended.
    pub fn call_client(&self, node: &Node) -> Result<()> {
        let (node, op) = (node.tensor(), node.tensor().op());
        assert!(op.calls_client());
        let Params { function, tasks, userdata, .. } = node.params::<Params>().checked()?;
        let most = usize::try_from(tasks).unwrap_or(usize::MAX).min(self.workers.wanted()).max(1);
        let call = |ith: usize, nth: usize| {
            let (function, data) = (with_exposed_provenance::<()>(function), with_exposed_provenance_mut(userdata));
            let (dst, [a, b, c]) = (node.into(), [0, 1, 2].map(|index| node.src(index).into()));
            let (ith, nth) = (ith as c_int, nth as c_int);
            // SAFETY: promised to `Callback::new`.
            unsafe {
                match op {
                    Op::Custom => transmute::<*const (), CustomOp>(function).map(|call| call(dst, ith, nth, data)),
                    Op::MapCustom1 => {
                        transmute::<*const (), Custom1Op>(function).map(|call| call(dst, a, ith, nth, data))
                    }
                    Op::MapCustom2 => {
                        transmute::<*const (), Custom2Op>(function).map(|call| call(dst, a, b, ith, nth, data))
                    }
                    _ => transmute::<*const (), Custom3Op>(function).map(|call| call(dst, a, b, c, ith, nth, data)),
                }
            };
        };
        let thrown = OnceLock::new();
        self.caches.forget_all();
        self.workers.concurrently(most, |ith, nth| match nth {
            1 => call(ith, nth),
            _ => drop(exception::catch(&|| call(ith, nth)).map(|exception| thrown.set(exception))),
        });
        thrown.into_inner().map_or(Ok(()), |exception| exception.rethrow())
    }
}
