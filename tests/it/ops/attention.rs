use ggml::ops::attention::{self, Params};
use ggml::simd::Level;

use super::harness::*;
use super::softmax::{shares, slope};

cases![every_option, one_query_of_a_long_cache, a_prompt];

fn every_option(d: &Draw) -> Result<Check> {
    attend(d, [(); 4].map(|()| d.size(5, 30)))
}

fn one_query_of_a_long_cache(d: &Draw) -> Result<Check> {
    let width = d.pick(&[32, 64]);
    attend(d, [width, width, d.size(40, 700), 1])
}

fn a_prompt(d: &Draw) -> Result<Check> {
    attend(d, [32, d.pick(&[8, 32]), d.size(20, 140), d.size(12, 40)])
}

fn attend(d: &Draw, [width, v_width, keys, queries]: [usize; 4]) -> Result<Check> {
    let (heads, batches) = (d.pick(&[1, 3, 4]), d.int(1..3));
    let (masked, listed) = d.pick(&[(false, false), (true, false), (true, false), (true, true)]);
    let (stored, copies) = if listed { (d.int(1..keys + 3), 1) } else { (keys, batches) };
    let q = d.float([width, queries, heads, batches]);
    let [k, value] = [width, v_width].map(|width| {
        let dtype = if width % 32 == 0 && d.int(..4) == 0 { d.pick(&[Type::Q8_0, Type::Q4_0]) } else { d.float_type() };
        d.typed(dtype, [width, stored, d.divisor([heads; 4])[0], copies])
    });
    let rows = listed.then(|| d.indices([keys, batches, 1, 1], stored));
    let [_, _, m2, m3] = d.divisor(q.shape());
    // The node takes its mask as F16.
    let bias = |_| if d.int(..3) == 0 { f64::NEG_INFINITY } else { d.coarse() };
    let mask =
        masked.then(|| d.operand(d.pick(&[Type::F16, d.float_type()]), [keys, queries + d.int(..2), m2, m3], bias));
    let sinks = d.flip().then(|| d.float([heads, 1, 1, 1]));
    let (max_bias, softcap) = (if masked { d.pick(&[0.0, 4.0]) } else { 0.0 }, d.pick(&[0.0, 1.5]));
    let scale = d.real(0.4..2.0) / (width as f32).sqrt();
    let node = attention::flash_attn_ext(d.ctx, [q, k, value], mask, rows, Params { scale, max_bias, softcap })?;
    attention::add_sinks(node, sinks)?;

    let may_round = queries * (heads / k.shape()[2].max(value.shape()[2])) > 8;
    let tolerance = match k.dtype() {
        Type::BF16 if may_round && q.dtype() != Type::BF16 && Level::active().has_bf16_products() => 1e-2,
        keys if may_round && (keys.is_quantized() || value.dtype().is_quantized()) => 3e-4,
        _ => 1e-5,
    };
    d.expect_within(tolerance, node, move |v| {
        Array::zeros(node.shape()).map_rows(|[_, h, n, b], _| {
            let row = |table: TensorRef, key| {
                let key = rows.map_or(key, |rows| v[rows][[key, b, 0, 0]] as usize);
                v[table].row([0, key, h / (heads / table.shape()[2]), b % copies])
            };
            let (slope, cap) = (slope(max_bias, heads, h), f64::from(softcap));
            let logit = |key| {
                let score = f64::from(scale) * dot(v[q].row([0, n, h, b]), row(k, key));
                let score = if cap == 0.0 { score } else { cap * (score / cap).tanh() };
                score + mask.map_or(0.0, |mask| slope * v[mask].repeated([key, n, h, b]))
            };
            let mut sums = vec![0.0; v_width];
            for (key, share) in shares((0..keys).map(logit), sinks.map(|sinks| v[sinks].data[h])).iter().enumerate() {
                sums.iter_mut().zip(row(value, key)).for_each(|(sum, x)| *sum += share * x);
            }
            sums
        })
    })
}
