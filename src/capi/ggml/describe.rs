//! The names of ops, and graphs as text.

use std::ffi::c_char;

use crate::capi::args::string;
use crate::failure::{or_abort, or_log};
use crate::graph::ConstGraphPtr;
use crate::log::{self, Level};
use crate::ops;
use crate::sys::file::{path_of, save};
use crate::tensor::{ConstTensorPtr, RawGluOp, RawOp, RawUnaryOp};

/// The name of an op, such as "MUL_MAT".
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_op_name(op: RawOp) -> *const c_char {
    or_abort(|| Ok(ops::def(op.get()?).name)).as_ptr()
}

/// An op as a short formula, such as "x+y".
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_op_symbol(op: RawOp) -> *const c_char {
    or_abort(|| Ok(ops::def(op.get()?).symbol)).as_ptr()
}

/// The name of a unary op, such as "GELU".
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_unary_op_name(op: RawUnaryOp) -> *const c_char {
    or_abort(|| Ok(op.get()?.name())).as_ptr()
}

/// The name of a gate, such as "SWIGLU".
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_glu_op_name(op: RawGluOp) -> *const c_char {
    or_abort(|| Ok(op.get()?.name())).as_ptr()
}

/// The name of what computes `t`: its unary op or gate if it has one, or else its op.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_op_desc(t: ConstTensorPtr) -> *const c_char {
    or_abort(|| t.readable().map(ops::describe)).as_ptr()
}

/// Logs each node and leaf with its op, name, type and shape.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_graph_print(cgraph: ConstGraphPtr) {
    or_abort(|| cgraph.get().map(|graph| graph.listing(ops::describe).for_each(|line| log::line(Level::Info, line))))
}

/// Saves a drawing of `gb` for Graphviz. If `cgraph` is not NULL it is the forward pass, and the other nodes get a colour
/// of their own. A failure is logged.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_graph_dump_dot(gb: ConstGraphPtr, cgraph: ConstGraphPtr, filename: *const c_char) {
    or_log(|| {
        // SAFETY: the path is a string.
        let (graph, path) = (gb.get()?, path_of(unsafe { string(filename, "path")? })?);
        save(path, |file| graph.write_dot(cgraph.optional(), ops::describe, file))
    })
}
