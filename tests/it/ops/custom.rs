use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use ggml::kernel::callback::Callback;
use ggml::ops::{Placement, custom};
use ggml::tensor::{Number, TensorPtr};

use super::harness::*;

cases![map, any_arguments, sleep];

/// Sets every `nth` element of `dst` to the first operand, plus twice the second, and so on.
fn weigh(dst: TensorPtr, operands: &[TensorPtr], ith: c_int, nth: c_int) {
    let dst = dst.get().unwrap();
    for flat in (ith.into()..dst.elements() as i64).step_by(nth as usize) {
        let at = dst.unravel(flat).unwrap();
        let value = |operand: &TensorPtr| f64::from(operand.get().unwrap().element(at).unwrap().to_f32());
        let sum = operands.iter().zip(1..).map(|(operand, weight)| value(operand) * f64::from(weight)).sum();
        dst.set_element(at, Number::Float(sum)).unwrap();
    }
}

extern "C-unwind" fn one(dst: TensorPtr, a: TensorPtr, ith: c_int, nth: c_int, _: *mut c_void) {
    weigh(dst, &[a], ith, nth)
}

extern "C-unwind" fn two(dst: TensorPtr, a: TensorPtr, b: TensorPtr, ith: c_int, nth: c_int, _: *mut c_void) {
    weigh(dst, &[a, b], ith, nth)
}

extern "C-unwind" fn three(
    dst: TensorPtr,
    a: TensorPtr,
    b: TensorPtr,
    c: TensorPtr,
    ith: c_int,
    nth: c_int,
    _: *mut c_void,
) {
    weigh(dst, &[a, b, c], ith, nth)
}

extern "C-unwind" fn all(dst: TensorPtr, ith: c_int, nth: c_int, _: *mut c_void) {
    weigh(dst, &dst.get().unwrap().sources().map(TensorPtr::from).collect::<Vec<_>>(), ith, nth)
}

fn callback(d: &Draw, function: *const ()) -> Result<Callback> {
    // SAFETY: each caller passes the function that suits its op, and none reads its data.
    unsafe { Callback::new(Some(function), d.pick(&[-1, 1, 2, 100]), null_mut()) }
}

fn operands(d: &Draw) -> [TensorRef; 3] {
    let shape = [d.int(1..20), d.int(1..5), d.int(1..3), d.int(1..3)];
    [(); 3].map(|()| d.constant(d.float(shape)))
}

fn weighed(d: &Draw, node: TensorRef, operands: Vec<TensorRef>) -> Result<Check> {
    d.expect(node, move |v| {
        Array::from_fn(node.shape(), |i| operands.iter().zip(1..).map(|(&x, weight)| v[x][i] * f64::from(weight)).sum())
    })
}

fn map(d: &Draw) -> Result<Check> {
    let (operands @ [a, b, _], count, placement) = (operands(d), d.int(1..=3), d.placement());
    let node = match count {
        1 => custom::map_custom(d.ctx, [a], callback(d, one as _)?, placement),
        2 => custom::map_custom(d.ctx, [a, b], callback(d, two as _)?, placement),
        _ => custom::map_custom(d.ctx, operands, callback(d, three as _)?, placement),
    };
    weighed(d, node?, operands[..count].to_vec())
}

fn any_arguments(d: &Draw) -> Result<Check> {
    let (operands @ [a, b, c], callback) = (operands(d), callback(d, all as _)?);
    let node = match d.placement() {
        Placement::New => {
            custom::custom(d.ctx, d.float_type(), a.shape(), &[Some(a), None, Some(b), Some(c)], callback)
        }
        Placement::InPlace => custom::custom_inplace(d.ctx, a, &[Some(b), Some(c)], callback),
    };
    weighed(d, node?, operands.to_vec())
}

fn sleep(d: &Draw) -> Result<Check> {
    let a = d.float([d.int(1..20), d.int(1..5), 1, 1]);
    d.expect_within(0.0, custom::sleep(d.ctx, a, 1)?, move |v| v[a].clone())
}
