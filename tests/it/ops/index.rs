use ggml::ops::index;

use super::harness::*;

cases![get_rows, get_rows_back, set_rows, set_rows_of_a_transposed_cache];

fn get_rows(d: &Draw) -> Result<Check> {
    let ([len, count, n2, n3], rows) = (d.shape(), d.int(1..9));
    let dtype =
        d.pick(&[d.float_type(), d.any_type(), d.any_type(), if len % 32 == 0 { Type::Q8_0 } else { Type::F32 }]);
    let (a, at) = (d.typed(dtype, [len, rows, n2, n3]), d.indices([count, n2, n3, 1], rows));
    d.expect_within(0.0, index::get_rows(d.ctx, a, at)?, move |v| {
        Array::from_fn([len, count, n2, n3], |[i0, i1, i2, i3]| v[a][[i0, v[at][[i1, i2, i3, 0]] as usize, i2, i3]])
    })
}

fn get_rows_back(d: &Draw) -> Result<Check> {
    let (shape, count) = ([d.size(20, 200), d.size(6, 50), 1, 1], d.size(9, 300));
    let (a, at) = (d.float(with(shape, 1, count)), d.indices([count, 1, 1, 1], shape[1]));
    d.expect(index::get_rows_back(d.ctx, a, at, d.ctx.new_tensor(Type::F32, shape)?)?, move |v| {
        let mut sums = Array::zeros(shape);
        all_indices(a.shape()).for_each(|i| sums[with(i, 1, v[at].data[i[1]] as usize)] += v[a][i]);
        sums
    })
}

/// The last of equal indices wins.
fn scattered(d: &Draw, a: TensorRef, b: TensorRef, at: TensorRef) -> Result<Check> {
    d.expect_within(0.0, index::set_rows(d.ctx, a, b, at)?, move |v| {
        let mut table = v[a].clone();
        all_indices(b.shape())
            .for_each(|i| table[with(i, 1, v[at].repeated([i[1], i[2], i[3], 0]) as usize)] = v[b][i]);
        table
    })
}

fn set_rows(d: &Draw) -> Result<Check> {
    let b = d.typed(d.any_type(), d.shape());
    let ([_, count, ..], [_, _, m2, m3]) = (b.shape(), d.divisor(b.shape()));
    let rows = d.int(1..count + 3);
    let a = d.typed(if b.dtype().is_float() { d.float_type() } else { b.dtype() }, with(b.shape(), 1, rows));
    scattered(d, a, b, d.operand(d.pick(&[Type::I32, Type::I64]), [count, m2, m3, 1], |_| d.int(..rows) as f64))
}

/// One-element rows that land a whole stride apart, as llama.cpp writes its values.
fn set_rows_of_a_transposed_cache(d: &Draw) -> Result<Check> {
    let (width, tokens, cells) = (d.size(90, 600), d.size(3, 30), d.size(9, 60));
    let cell: Vec<_> = (0..tokens).map(|_| d.int(..cells)).collect();
    let at = d.operand(Type::I64, [width * tokens, 1, 1, 1], |[i, ..]| (i % width * cells + cell[i / width]) as f64);
    scattered(d, d.float([1, width * cells, 1, 1]), d.float([1, width * tokens, 1, 1]), at)
}
