//! Calls the client's function that a custom node holds in its `op_params`.

use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

use bytemuck::{Pod, Zeroable};

use super::Exec;
use crate::error::Result;
use crate::tensor::{ConstTensorPtr, TensorPtr, TensorRef};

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

/// The `op_params` of a custom node.
#[repr(C, packed(4))]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Callback {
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
        Self { function, tasks, userdata, ..Self::zeroed() }.checked()
    }

    fn checked(self) -> Result<Self> {
        let Self { function, tasks, .. } = self;
        ensure!(function != 0, "the function is NULL");
        ensure!(tasks > 0 || tasks == ALL_THREADS, "n_tasks must be positive or GGML_N_TASKS_MAX, not {tasks}");
        Ok(self)
    }
}

impl Exec<'_> {
    /// Runs a custom node whose function is passed its first `operands` sources. Each call has a thread of its own.
    pub fn call_client(&self, node: TensorRef, operands: usize) -> Result<()> {
        let Callback { function, tasks, userdata, .. } = node.params::<Callback>().checked()?;
        let nth = usize::try_from(tasks).unwrap_or(usize::MAX).min(self.wanted_threads()).max(1);
        self.concurrently(nth, |ith| {
            let (function, data) = (with_exposed_provenance::<()>(function), with_exposed_provenance_mut(userdata));
            let (dst, [a, b, c]) = (node.into(), [0, 1, 2].map(|index| node.src(index).into()));
            let (ith, nth) = (ith as c_int, nth as c_int);
            // SAFETY: promised to `Callback::new`.
            unsafe {
                match operands {
                    0 => transmute::<*const (), CustomOp>(function).map(|call| call(dst, ith, nth, data)),
                    1 => transmute::<*const (), Custom1Op>(function).map(|call| call(dst, a, ith, nth, data)),
                    2 => transmute::<*const (), Custom2Op>(function).map(|call| call(dst, a, b, ith, nth, data)),
                    _ => transmute::<*const (), Custom3Op>(function).map(|call| call(dst, a, b, c, ith, nth, data)),
                }
            };
            Ok(())
        })
    }
}
