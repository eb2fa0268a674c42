use ggml::ops::deepseek;

use super::harness::*;

cases![indexer, comb, pre, pre_gated, post];

fn indexer(d: &Draw) -> Result<Check> {
    let shape @ [keys, tokens, _, streams] = [d.size(9, 200), d.size(3, 9), 1, d.int(1..3)];
    let (dim, heads, quantized) = (d.pick(&[3, 8, 32]), d.size(3, 50), d.flip());
    let (q, weights) = (d.float([dim, heads, tokens, streams]), d.float([heads, tokens, 1, streams]));
    let k_shape = [dim, 1, keys, streams];
    let k = if dim == 32 && quantized { d.constant(d.typed(Type::Q8_0, k_shape)) } else { d.float(k_shape) };
    let hidden = |key| d.is_large() && key > 100;
    let mask_shape = with(shape, 3, d.pick(&[1, streams]));
    let mask = d.operand(
        Type::F16,
        mask_shape,
        |[key, ..]| if hidden(key) { f64::NEG_INFINITY } else { d.real(-1.0..1.0).into() },
    );
    d.expect(deepseek::lightning_indexer(d.ctx, [q, k, weights, mask])?, move |v| {
        Array::from_fn(shape, |at @ [key, t, _, s]| {
            let dot = |h| v[q].row([0, h, t, s]).iter().zip(v[k].row([0, 0, key, s])).map(|(q, k)| q * k).sum::<f64>();
            (0..heads).map(|h| dot(h).max(0.0) * v[weights][[h, t, 0, s]]).sum::<f64>() + v[mask].repeated(at)
        })
    })
}

fn comb(d: &Draw) -> Result<Check> {
    let (tokens, eps, iterations) = (d.size(11, 400), d.pick(&[1e-6, 0.1]), d.int(1..4));
    let operands @ [mixes, scale, base] =
        [[24, tokens], [d.int(3..5), 1], [24, 1]].map(|[n0, n1]| d.float([n0, n1, 1, 1]));
    d.expect(deepseek::dsv4_hc_comb(d.ctx, operands, eps, iterations as i32)?, move |v| {
        let normalized = |x: Array, dim, eps: f64| {
            Array::from_fn(x.shape, |i| x[i] / (eps + (0..4).map(|j| x[with(i, dim, j)]).sum::<f64>()))
        };
        let logit = |cell: usize, t| v[mixes][[8 + cell, t, 0, 0]] * v[scale].data[2] + v[base].data[8 + cell];
        let weights = Array::from_fn([4, 4, tokens, 1], |[to, from, t, _]| logit(to + 4 * from, t).exp());
        let start = normalized(weights, 0, 0.0).map(|share| share + f64::from(eps));
        (1..2 * iterations).fold(start, |x, turn| normalized(x, turn % 2, eps.into()))
    })
}

fn streams(d: &Draw) -> TensorRef {
    d.float([d.size(20, 700), d.int(1..5), d.size(4, 40), 1])
}

fn pre(d: &Draw) -> Result<Check> {
    let x = streams(d);
    let [len, count, tokens, _] = x.shape();
    let w = d.float([count, tokens, 1, 1]);
    d.expect(deepseek::dsv4_hc_pre(d.ctx, x, w)?, move |v| {
        Array::from_fn([len, tokens, 1, 1], |[i, t, ..]| {
            (0..count).map(|h| v[x][[i, h, t, 0]] * v[w][[h, t, 0, 0]]).sum()
        })
    })
}

fn pre_gated(d: &Draw) -> Result<Check> {
    let (x, scale) = (streams(d), d.real(-2.0..2.0));
    let ([len, count, tokens, _], gate) = (x.shape(), d.float(x.shape()));
    d.expect(deepseek::dsv4_hc_pre_gated(d.ctx, x, gate, scale)?, move |v| {
        let term = |at| f64::from(scale) * v[x][at] / (1.0 + (-v[gate][at]).exp());
        Array::from_fn([len, tokens, 1, 1], |[i, t, ..]| (0..count).map(|h| term([i, h, t, 0])).sum())
    })
}

fn post(d: &Draw) -> Result<Check> {
    let residual = streams(d);
    let [len, count, tokens, _] = residual.shape();
    let (x, w) = (d.float([len, tokens, 1, 1]), d.float([count, tokens, 1, 1]));
    let mix = d.flip().then(|| d.float([count, count, tokens, 1]));
    d.expect(deepseek::dsv4_hc_post(d.ctx, [x, residual, w], mix)?, move |v| {
        Array::from_fn(residual.shape(), |[i, to, t, _]| {
            let share = |from| mix.map_or(f64::from(from == to), |mix| v[mix][[to, from, t, 0]]);
            let kept: f64 = (0..count).map(|from| v[residual][[i, from, t, 0]] * share(from)).sum();
            v[x][[i, t, 0, 0]] * v[w][[to, t, 0, 0]] + kept
        })
    })
}
