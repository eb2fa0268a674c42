use ggml::ops::attention::{self, Params};

use super::harness::*;

cases![small_attention_with_every_option];

/// Small enough for finite differences, which are the point here.
fn small_attention_with_every_option(d: &Draw) -> Result<Check> {
    let ([width, v_width, keys, queries], heads, batches) =
        ([(); 4].map(|()| d.int(1..6)), d.pick(&[1, 3, 4]), d.int(1..3));
    let (masked, listed) = d.pick(&[(false, false), (true, false), (true, false), (true, true)]);
    let (stored, copies) = if listed { (d.int(1..8), 1) } else { (keys, batches) };
    let q = d.float([width, queries, heads, batches]);
    let [k, value] = [width, v_width].map(|width| d.float([width, stored, d.divisor([heads; 4])[0], copies]));
    let rows = listed.then(|| d.indices([keys, batches, 1, 1], stored));
    let [_, _, m2, m3] = d.divisor(q.shape());
    let bias = |_| if d.int(..3) == 0 { f64::NEG_INFINITY } else { d.real(-2.0..2.0).into() };
    let mask = masked.then(|| d.operand(Type::F16, [keys, queries + d.int(..2), m2, m3], bias));
    let sinks = d.flip().then(|| d.float([heads, 1, 1, 1]));
    let (max_bias, softcap) = (if masked { d.pick(&[0.0, 4.0]) } else { 0.0 }, d.pick(&[0.0, 1.5]));
    let scale = d.real(0.2..1.0);
    let node = attention::flash_attn_ext(d.ctx, [q, k, value], mask, rows, Params { scale, max_bias, softcap })?;
    attention::add_sinks(node, sinks)?;

    d.expect(node, move |v| {
        Array::from_fn(node.shape(), |[i, h, n, b]| {
            let row = |table: TensorRef, key| {
                let key = rows.map_or(key, |rows| v[rows][[key, b, 0, 0]] as usize);
                v[table].row([0, key, h / (heads / table.shape()[2]), b % copies])
            };
            let even = 1 << heads.ilog2();
            let rank = if h < even { h as f64 + 1.0 } else { (h - even) as f64 + 0.5 };
            let (slope, cap) = ((-f64::from(max_bias) * rank / even as f64).exp2(), f64::from(softcap));
            let weight = |key| {
                let score =
                    f64::from(scale) * v[q].row([0, n, h, b]).iter().zip(row(k, key)).map(|(q, k)| q * k).sum::<f64>();
                let score = if cap == 0.0 { score } else { cap * (score / cap).tanh() };
                (score + mask.map_or(0.0, |mask| slope * v[mask].repeated([key, n, h, b]))).exp()
            };
            let total = (0..keys).map(weight).sum::<f64>() + sinks.map_or(0.0, |sinks| v[sinks].data[h].exp());
            if total == 0.0 { 0.0 } else { (0..keys).map(|key| weight(key) * row(value, key)[i]).sum::<f64>() / total }
        })
    })
}
