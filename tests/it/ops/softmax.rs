use ggml::ops::softmax;

use super::harness::*;

cases![soft_max, soft_max_ext, soft_max_back];

/// What ALiBi multiplies a head's mask by.
pub fn slope(max_bias: f32, heads: usize, head: usize) -> f64 {
    let even = 1 << heads.ilog2();
    let rank = if head < even { head as f64 + 1.0 } else { (head - even) as f64 + 0.5 };
    (-f64::from(max_bias) * rank / even as f64).exp2()
}

/// A row that is masked out whole gives zeros.
pub fn shares(logits: impl Iterator<Item = f64>, sink: Option<f64>) -> Vec<f64> {
    let weights: Vec<_> = logits.map(f64::exp).collect();
    let total = weights.iter().sum::<f64>() + sink.map_or(0.0, f64::exp);
    weights.iter().map(|weight| if total == 0.0 { 0.0 } else { weight / total }).collect()
}

fn soft_max(d: &Draw) -> Result<Check> {
    let centre = d.pick(&[0.0, 200.0, -200.0]);
    let a = d.float_in(d.shape(), centre - 6.0..centre + 6.0);
    d.expect_within(1e-6, softmax::soft_max(d.ctx, a, d.placement())?, move |v| {
        v[a].map_rows(|_, x| shares(x.iter().copied(), None))
    })
}

fn soft_max_ext(d: &Draw) -> Result<Check> {
    let a = d.float(d.shape());
    let ([len, rows, heads, _], [_, _, m2, m3]) = (a.shape(), d.divisor(a.shape()));
    let bias = |[i, row, ..]: Shape| {
        if row % 5 == 1 || i > 0 && d.int(..3) == 0 { f64::NEG_INFINITY } else { d.real(-2.0..2.0).into() }
    };
    let mask = (d.int(..4) > 0).then(|| d.operand(d.float_type(), [len, rows + d.int(..3), m2, m3], bias));
    let (sinks, scale) = (d.flip().then(|| d.float([heads, 1, 1, 1])), d.real(-1.0..3.0));
    let max_bias = if mask.is_some() { d.pick(&[0.0, 4.0]) } else { 0.0 };
    let node = softmax::soft_max_ext(d.ctx, a, mask, scale, max_bias, d.placement())?;
    softmax::soft_max_add_sinks(node, sinks)?;
    d.expect_within(1e-6, node, move |v| {
        v[a].map_rows(|at @ [_, _, head, _], x| {
            let slope = slope(max_bias, heads, head);
            let logit = |i| f64::from(scale) * x[i] + mask.map_or(0.0, |mask| slope * v[mask].repeated(with(at, 0, i)));
            shares((0..len).map(logit), sinks.map(|sinks| v[sinks].data[head]))
        })
    })
}

fn soft_max_back(d: &Draw) -> Result<Check> {
    let (grad, scale) = (d.float(d.shape()), d.real(0.2..2.0));
    let y = d.float_in(grad.shape(), 0.0..2.0 / grad.shape()[0] as f32);
    d.expect(softmax::soft_max_ext_back(d.ctx, grad, y, scale, 0.0, d.placement())?, move |v| {
        v[grad].map_rows(|at, grad| {
            let (y, expected) = (v[y].row(at), dot(grad, v[y].row(at)));
            grad.iter().zip(y).map(|(grad, y)| f64::from(scale) * y * (grad - expected)).collect()
        })
    })
}
