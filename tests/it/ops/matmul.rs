use ggml::ops::matmul::{self, Hint, Precision};

use super::harness::*;

cases![mul_mat, quantized, hadamard, mul_mat_id, out_prod];

/// Operands that share dimension `inner`; each matrix of the first serves some of the second.
fn operands(d: &Draw, dtype: Type, inner: usize, depth: usize) -> [TensorRef; 2] {
    let (n2, n3) = (d.pick(&[1, 1, 2, 4]), d.pick(&[1, 1, 2]));
    let [_, _, a2, a3] = d.divisor([1, 1, n2, n3]);
    let (rows, columns) = (d.size(20, 70), d.pick(&[1, d.size(9, 30), d.size(9, 30)]));
    [d.typed(dtype, with([rows, rows, a2, a3], inner, depth)), d.float(with([columns, columns, n2, n3], inner, depth))]
}

fn product(a: &Array, b: &Array) -> Array {
    let ([_, rows, a2, a3], [_, columns, n2, n3]) = (a.shape, b.shape);
    Array::from_fn([rows, columns, n2, n3], |[m, n, i2, i3]| {
        dot(a.row([0, m, i2 / (n2 / a2), i3 / (n3 / a3)]), b.row([0, n, i2, i3]))
    })
}

fn mul_mat(d: &Draw) -> Result<Check> {
    let [a, b] = operands(d, d.float_type(), 0, d.size(40, 330));
    d.expect(matmul::mul_mat(d.ctx, a, b)?, move |v| product(&v[a], &v[b]))
}

/// Unless the node asks for exact inputs, they are rounded to 8 bits.
fn quantized(d: &Draw) -> Result<Check> {
    let dtype = d.in_turn(&[Type::Q4_0, Type::Q4_K, Type::Q8_0, Type::Q5_1, Type::Q6_K, Type::IQ4_NL]);
    let [a, b] = operands(d, dtype, 0, dtype.block_len() * d.int(1..3));
    let (node, exact) = (matmul::mul_mat(d.ctx, a, b)?, d.flip());
    matmul::set_precision(node, Some(1), if exact { Precision::F32 } else { Precision::Undefined })?;
    let tolerance = if exact { 1e-5 } else { 0.03 };
    d.expect_within(tolerance, node, move |v| product(&v[a], &v[b]))
}

fn hadamard(d: &Draw) -> Result<Check> {
    let side = 1 << d.size(6, 7);
    let entry = |[i, j, ..]: Shape| (-1f64).powi((i & j).count_ones() as i32) / (side as f64).sqrt();
    let (a, b) = (d.constant(d.operand(Type::F32, [side, side, 1, 1], entry)), d.float([side, d.size(5, 200), 2, 1]));
    let node = matmul::mul_mat(d.ctx, a, b)?;
    matmul::set_hint(node, Hint::Src0IsHadamard)?;
    d.expect(node, move |v| product(&v[a], &v[b]))
}

fn mul_mat_id(d: &Draw) -> Result<Check> {
    let (depth, count, shape @ [rows, used, tokens, _]) =
        (d.size(40, 100), d.int(1..6), [d.size(20, 70), d.int(1..5), d.size(6, 30), 1]);
    let (experts, b) = (d.float([depth, rows, count, 1]), d.float([depth, d.divisor(shape)[1], tokens, 1]));
    let ids = d.operand(Type::I32, [used, tokens, 1, 1], |_| d.int(..=count) as f64 - 1.0);
    d.expect(matmul::mul_mat_id(d.ctx, experts, b, ids)?, move |v| {
        Array::from_fn(shape, |[m, slot, token, _]| match v[ids][[slot, token, 0, 0]] {
            -1.0 => 0.0,
            id => dot(v[experts].row([0, m, id as usize, 0]), v[b].row([0, slot % b.shape()[1], token, 0])),
        })
    })
}

fn out_prod(d: &Draw) -> Result<Check> {
    let [a, b] = operands(d, d.float_type(), 1, d.size(20, 150));
    let swap = |[i0, i1, i2, i3]: Shape| [i1, i0, i2, i3];
    let transposed = move |a: &Array| Array::from_fn(swap(a.shape), |i| a[swap(i)]);
    d.expect(matmul::out_prod(d.ctx, a, b)?, move |v| product(&transposed(&v[a]), &transposed(&v[b])))
}
