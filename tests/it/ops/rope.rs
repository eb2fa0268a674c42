use std::f64::consts::TAU;

use ggml::ops::rope::{self, Rope, mode};

use super::harness::*;

cases![rope, rope_back];

fn rope(d: &Draw) -> Result<Check> {
    rotation(d, 1.0)
}

fn rope_back(d: &Draw) -> Result<Check> {
    rotation(d, -1.0)
}

fn rotation(d: &Draw, direction: f64) -> Result<Check> {
    let mode = d.pick(&[mode::NORMAL, mode::NORMAL, mode::NEOX, mode::MULTI, mode::VISION, mode::INTERLEAVED]);
    let (n_dims, vision, truncate) = (2 * d.size(20, 32), mode == mode::VISION, d.flip());
    let (pairs, offset, tail) =
        if vision { (n_dims, 0, 0) } else { (n_dims / 2, d.pick(&[0, 0, 6]), d.pick(&[0, 0, 5])) };
    let settings = Rope {
        sections: [1..5, 0..5, 0..5, 0..2].map(|range| d.int(range) as i32),
        n_ctx_orig: 512,
        freq_base: d.pick(&[100.0, 10000.0, 1e6]),
        freq_scale: d.pick(&[1.0, 0.25]),
        ext_factor: d.pick(&[0.0, 0.75]),
        attn_factor: d.pick(&[1.0, 1.25]),
        beta_fast: 32.0,
        beta_slow: 1.0,
        ..Rope::plain(n_dims as i32, mode)
    };
    let tokens = d.size(4, 150);
    let a = d.float([offset + 2 * pairs + tail, d.size(3, 4), tokens, d.size(2, 2)]);
    // An exact YaRN range is an f32, whose rounding shows at far positions.
    let far = truncate && d.flip();
    let at = d.indices([tokens * if mode & mode::MULTI == 0 { 1 } else { 4 }, 1, 1, 1], if far { 200_000 } else { 20 });
    // There the angles also change too fast with the factors for finite differences.
    let factors = d.flip().then(|| d.float_in([pairs + d.pick(&[0, 3]), 1, 1, 1], 0.5..4.0));
    let factors = factors.map(|factors| if far { d.constant(factors) } else { factors });
    let node = match direction > 0.0 {
        true => rope::rope(d.ctx, a, at, factors, settings, d.placement())?,
        false => rope::rope_back(d.ctx, a, at, factors, settings)?,
    };
    rope::set_offset(node, offset as i32)?;
    rope::set_truncate(node, truncate)?;

    let yarn = if settings.ext_factor == 0.0 { 1.0 } else { 1.0 + 0.1 * f64::from(settings.freq_scale).recip().ln() };
    let (magnitude, turning) = (f64::from(settings.attn_factor) * yarn, frequencies(settings, pairs, truncate));
    d.expect(node, move |v| {
        v[a].map_rows(|[_, _, token, _], x| {
            let mut y = x.to_vec();
            for (pair, &(axis, frequency)) in turning.iter().enumerate() {
                let angle = v[at].data[axis * tokens + token] * frequency / factors.map_or(1.0, |c| v[c].data[pair]);
                let (sin, cos) = (direction * angle).sin_cos();
                let [i, j] = if mode == mode::NORMAL { [2 * pair, 2 * pair + 1] } else { [pair, pair + pairs] }
                    .map(|i| i + offset);
                (y[i], y[j]) = (magnitude * (x[i] * cos - x[j] * sin), magnitude * (x[i] * sin + x[j] * cos));
            }
            y
        })
    })
}

/// For each pair, the position that it follows and its angle for each unit of that position.
fn frequencies(rope: Rope, pairs: usize, truncate: bool) -> Vec<(usize, f64)> {
    let (n_dims, base, scale) = (f64::from(rope.n_dims), f64::from(rope.freq_base), f64::from(rope.freq_scale));
    let [low, high] = [32.0, 1.0].map(|turns| n_dims / 2.0 * (512.0 / TAU / turns).log(base));
    let (low, high) = if truncate { (low.floor(), high.ceil()) } else { (low, high) };
    let (low, high, sections) = (low.max(0.0), high.min(n_dims - 1.0), rope.sections.map(|len| len as usize));
    let cycle: Vec<_> = (0..4).flat_map(|axis| (0..sections[axis]).map(move |place| (axis, place))).collect();
    let describe = |pair: usize| {
        let slot = pair % cycle.len();
        let (axis, rank) = match rope.mode {
            mode::MULTI => (cycle[slot].0, pair),
            mode::VISION => cycle[slot],
            mode::INTERLEAVED => {
                ((0..3).find(|&axis| slot % 3 == axis && slot < 3 * sections[axis]).unwrap_or(3), pair)
            }
            _ => (0, pair),
        };
        let mix = f64::from(rope.ext_factor) * (1.0 - ((pair as f64 - low) / (high - low).max(0.001)).clamp(0.0, 1.0));
        (axis, base.powf(-2.0 * rank as f64 / n_dims) * (scale * (1.0 - mix) + mix))
    };
    (0..pairs).map(describe).collect()
}
