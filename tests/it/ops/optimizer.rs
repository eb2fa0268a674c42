use std::ops::Range;

use ggml::ops::optimizer;
use ggml::tensor::TensorFlag;

use super::harness::*;

cases![adamw, sgd];

/// A parameter, its gradient, and `count` settings.
fn operands(d: &Draw, count: usize) -> [TensorRef; 3] {
    let shape = d.shape();
    let weights = d.typed(Type::F32, shape);
    weights.mark(TensorFlag::Param);
    [weights, d.float(shape), d.float_in([count, 1, 1, 1], 0.1..0.9)].map(|operand| d.constant(operand))
}

fn adamw(d: &Draw) -> Result<Check> {
    let [w, g, settings] = operands(d, 7);
    let moment = |range: Range<f32>| d.constant(d.operand(Type::F32, w.shape(), |_| d.real(range.clone()).into()));
    let (shape, [m, s]) = (w.shape(), [-2.0..2.0, 0.0..2.0].map(moment));
    let blend = move |v: &Values, beta: usize, old: f64, new: f64| new + (old - new) * v[settings].data[beta];
    let mean = move |v: &Values, i| blend(v, 1, v[m][i], v[g][i]);
    let square = move |v: &Values, i| blend(v, 2, v[s][i], v[g][i].powi(2));
    d.expect(optimizer::opt_step_adamw(d.ctx, [w, g, m, s, settings])?, move |v| {
        let [rate, _, _, eps, decay, first, second] = v[settings].data[..].try_into().unwrap();
        let step = |i| mean(v, i) * first / ((square(v, i) * second).sqrt() + eps);
        Array::from_fn(shape, |i| v[w][i] - rate * (decay * v[w][i] + step(i)))
    })?
    .and(m, move |v| Array::from_fn(shape, |i| mean(v, i)))?
    .and(s, move |v| Array::from_fn(shape, |i| square(v, i)))
}

fn sgd(d: &Draw) -> Result<Check> {
    let operands @ [w, g, settings] = operands(d, 2);
    d.expect(optimizer::opt_step_sgd(d.ctx, operands)?, move |v| {
        let [rate, decay] = v[settings].data[..].try_into().unwrap();
        Array::from_fn(w.shape(), |i| v[w][i] - rate * (decay * v[w][i] + v[g][i]))
    })
}
