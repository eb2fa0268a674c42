use std::array::from_fn;

use ggml::ops::pad::{self, Border, Margins};

use super::harness::*;

cases![zeros, circular, reflect, roll];

/// Margins that may crop, and circular ones that may be longer than the tensor.
fn padded(d: &Draw, border: Border) -> Result<Check> {
    let a = d.typed(d.any_type(), d.shape());
    let margin = |len: usize| if d.flip() { 0 } else { d.int(..4) as i32 - (len as i32 - 1).min(2) / 2 };
    let margins: Margins = a.shape().map(|len| [margin(len), margin(len)]);
    let shape = from_fn(|dim| (a.shape()[dim] as i32 + margins[dim][0] + margins[dim][1]) as usize);
    d.expect_within(0.0, pad::pad(d.ctx, a, margins, border)?, move |v| {
        shifted(&v[a], shape, margins.map(|[before, _]| before), border)
    })
}

fn shifted(a: &Array, shape: Shape, shifts: [i32; 4], border: Border) -> Array {
    Array::from_fn(shape, |i| {
        let at: [i32; 4] = from_fn(|dim| i[dim] as i32 - shifts[dim]);
        let wrapped: Shape = from_fn(|dim| at[dim].rem_euclid(a.shape[dim] as i32) as usize);
        if border == Border::Circular || at == wrapped.map(|at| at as i32) { a[wrapped] } else { 0.0 }
    })
}

fn zeros(d: &Draw) -> Result<Check> {
    padded(d, Border::Zeros)
}

fn circular(d: &Draw) -> Result<Check> {
    padded(d, Border::Circular)
}

fn reflect(d: &Draw) -> Result<Check> {
    let a = d.typed(d.any_type(), d.shape());
    let len = a.shape()[0];
    let [before, after] = [(); 2].map(|()| d.int(..len.min(30)));
    d.expect_within(0.0, pad::pad_reflect_1d(d.ctx, a, before as i32, after as i32)?, move |v| {
        v[a].map_rows(|_, x| {
            let (head, tail) = (x[1..=before].iter().rev(), x[..len - 1].iter().rev().take(after));
            head.chain(x).chain(tail).copied().collect()
        })
    })
}

fn roll(d: &Draw) -> Result<Check> {
    let (a, shifts) = (d.typed(d.any_type(), d.shape()), [(); 4].map(|()| d.int(..19) as i32 - 9));
    d.expect_within(0.0, pad::roll(d.ctx, a, shifts)?, move |v| shifted(&v[a], a.shape(), shifts, Border::Circular))
}
