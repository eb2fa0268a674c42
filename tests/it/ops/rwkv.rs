use ggml::ops::rwkv;

use super::harness::*;

cases![wkv6, gated, wkv7];

/// `N` per-token operands and then a state.
fn operands<const N: usize>(d: &Draw) -> ([TensorRef; N], TensorRef) {
    let (size, heads, tokens, sequences) = (d.size(43, 90), d.size(2, 3), d.int(1..4), d.int(1..3));
    let per_token = [(); N].map(|()| d.constant(d.float_in([size, heads, tokens * sequences, 1], -0.7..0.7)));
    (per_token, d.constant(d.float([size * size * heads, sequences, 1, 1])))
}

/// `step` advances one head's state by the token at an index, and adds to its outputs.
fn recur([size, heads, total, _]: Shape, initial: &Array, step: impl Fn(Shape, &mut [f64], &mut [f64])) -> Array {
    let (mut states, mut outputs) = (initial.data.clone(), vec![0.0; size * heads * total]);
    let sequences = initial.shape[1];
    for (at @ [_, head, token, _], out) in all_indices([1, heads, total, 1]).zip(outputs.chunks_mut(size)) {
        let matrix = token / (total / sequences) * heads + head;
        step(at, &mut states[matrix * size * size..][..size * size], out);
    }
    Array::new([size * heads, total + size * sequences, 1, 1], [outputs, states].concat())
}

fn wkv6(d: &Draw) -> Result<Check> {
    let ([k, value, r, decay], initial) = operands(d);
    let [size, heads, ..] = k.shape();
    let bonus = d.constant(d.float([size, heads, 1, 1]));
    d.expect(rwkv::rwkv_wkv6(d.ctx, [k, value, r, bonus, decay, initial])?, move |v| {
        recur(k.shape(), &v[initial], |at, state, out| {
            let ([k, value, r, decay], bonus) =
                ([k, value, r, decay].map(|x| v[x].row(at)), v[bonus].row(with(at, 2, 0)));
            for ([j, i, ..], cell) in all_indices([size, size, 1, 1]).zip(state) {
                out[j] += r[i] * (*cell + bonus[i] * k[i] * value[j]);
                *cell = *cell * decay[i] + k[i] * value[j];
            }
        })
    })
}

fn gated(d: &Draw) -> Result<Check> {
    let (([k, value, q, gate], initial), scale) = (operands(d), d.real(0.1..2.0));
    d.expect(rwkv::gated_linear_attn(d.ctx, [k, value, q, gate, initial], scale)?, move |v| {
        recur(k.shape(), &v[initial], |at, state, out| {
            let [k, value, q, gate] = [k, value, q, gate].map(|x| v[x].row(at));
            for ([j, i, ..], cell) in all_indices([k.len(), k.len(), 1, 1]).zip(state) {
                *cell = *cell * gate[i] + k[i] * value[j];
                out[j] += f64::from(scale) * q[i] * *cell;
            }
        })
    })
}

fn wkv7(d: &Draw) -> Result<Check> {
    let (per_token @ [r, w, k, value, a, b], initial) = operands(d);
    d.expect(rwkv::rwkv_wkv7(d.ctx, [r, w, k, value, a, b, initial])?, move |v| {
        recur(k.shape(), &v[initial], |at, state, out| {
            let [r, w, k, value, a, b] = per_token.map(|x| v[x].row(at));
            for (i, row) in state.chunks_mut(k.len()).enumerate() {
                let recalled: f64 = row.iter().zip(a).map(|(cell, a)| cell * a).sum();
                for (j, cell) in row.iter_mut().enumerate() {
                    *cell = *cell * w[j] + value[i] * k[j] + recalled * b[j];
                    out[i] += *cell * r[j];
                }
            }
        })
    })
}
