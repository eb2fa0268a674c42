use ggml::ops::delta_net;

use super::harness::*;

cases![gated_delta_net];

fn gated_delta_net(d: &Draw) -> Result<Check> {
    let shape @ [size, heads, tokens, sequences] = [d.size(30, 100), d.size(4, 4), d.int(1..5), d.int(1..3)];
    let [q, k] = [(); 2].map(|()| d.float_in(with(with(d.divisor(shape), 0, size), 2, tokens), -0.3..0.3));
    let (gate, beta) =
        (d.float_in(with(shape, 0, d.pick(&[1, size])), -2.0..0.0), d.float_in(with(shape, 0, 1), 0.0..1.0));
    let (value, initial, snapshots) = (d.float(shape), d.float([size, size, heads, sequences]), d.int(1..=tokens));
    let operands = [q, k, value, gate, beta, initial].map(|operand| d.constant(operand));
    d.expect(delta_net::gated_delta_net(d.ctx, operands, snapshots as i64)?, move |v| {
        let (mut out, mut states) = (Array::zeros(shape), vec![Array::zeros(initial.shape()); snapshots]);
        for [j, h, s, _] in all_indices([size, heads, sequences, 1]) {
            let mut row = v[initial].row([0, j, h, s]).to_vec();
            for t in 0..tokens {
                let [q, k] = [q, k].map(|x| v[x].row([0, h % x.shape()[1], t, s / (sequences / x.shape()[3])]));
                let dot = |row: &[f64], with: &[f64]| row.iter().zip(with).map(|(a, b)| a * b).sum::<f64>();
                (0..size).for_each(|i| row[i] *= v[gate].repeated([i, h, t, s]).exp());
                let change = (v[value][[j, h, t, s]] - dot(&row, k)) * v[beta][[0, h, t, s]];
                (0..size).for_each(|i| row[i] += change * k[i]);
                out[[j, h, t, s]] = dot(&row, q) / (size as f64).sqrt();
                if let Some(snapshot) = states.get_mut(tokens - 1 - t) {
                    (0..size).for_each(|i| snapshot[[i, j, h, s]] = row[i]);
                }
            }
        }
        let all = [out].into_iter().chain(states).flat_map(|part| part.data).collect();
        Array::new([size * heads, (tokens + snapshots * size) * sequences, 1, 1], all)
    })
}
