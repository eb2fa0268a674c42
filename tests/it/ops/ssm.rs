use ggml::ops::ssm;

use super::harness::*;

cases![conv, scan];

fn conv(d: &Draw) -> Result<Check> {
    let shape @ [channels, tokens, sequences, _] = [d.size(20, 300), d.size(5, 90), d.int(1..3), 1];
    let taps = d.pick(&[1, 3, 4, 4, 9]);
    let (x, w) = (d.float([tokens + taps - 1, channels, sequences, 1]), d.float([taps, channels, 1, 1]));
    d.expect(ssm::ssm_conv(d.ctx, x, w)?, move |v| {
        Array::from_fn(shape, |[c, t, s, _]| (0..taps).map(|tap| v[x][[t + tap, c, s, 0]] * v[w][[tap, c, 0, 0]]).sum())
    })
}

fn scan(d: &Draw) -> Result<Check> {
    let (len, dim, groups, shared) = (d.size(40, 140), d.size(5, 14), d.int(1..3), d.size(3, 5));
    let (heads, tokens, sequences, slots) = (groups * shared, d.size(4, 5), d.int(1..3), d.int(1..4));
    let rates = d.pick(&[1, len]);
    let snapshots = if rates == 1 { d.int(1..=tokens) } else { 1 };
    let (initial, x) = (d.float([len, dim, heads, slots]), d.float([dim, heads, tokens, sequences]));
    let (dt, a) = (d.float([heads, tokens, sequences, 1]), d.float_in([rates, heads, 1, 1], -2.0..0.0));
    let [b, c] = [(); 2].map(|()| d.float([len, groups, tokens, sequences]));
    let ids = d.indices([sequences, 1, 1, 1], slots);
    let operands = [initial, x, dt, a, b, c, ids].map(|operand| d.constant(operand));
    d.expect(ssm::ssm_scan(d.ctx, operands, snapshots as i64)?, move |v| {
        let (mut y, mut states) =
            (Array::zeros(x.shape()), vec![Array::zeros([len, dim, heads, sequences]); snapshots]);
        for [i, j, h, s] in all_indices([len, dim, heads, sequences]) {
            let mut state = v[initial][[i, j, h, v[ids].data[s] as usize]];
            for t in 0..tokens {
                let (step, at) = (v[dt][[h, t, s, 0]].exp().ln_1p(), [i, h / shared, t, s]);
                state = state * (step * v[a][[i % rates, h, 0, 0]]).exp() + step * v[x][[j, h, t, s]] * v[b][at];
                y[[j, h, t, s]] += state * v[c][at];
                if let Some(snapshot) = states.get_mut(tokens - 1 - t) {
                    snapshot[[i, j, h, s]] = state;
                }
            }
        }
        let all: Vec<_> = [y].into_iter().chain(states).flat_map(|part| part.data).collect();
        Array::new([all.len(), 1, 1, 1], all)
    })
}

#[test]
fn a_state_that_does_not_exist_is_an_error() -> Result<()> {
    let ctx = ggml::tensor::Context::growing(false)?;
    let (one, ids) = (ctx.new_tensor(Type::F32, [1; 4])?, ctx.new_tensor(Type::I32, [1; 4])?);
    ids.fill(ggml::tensor::Number::Int(7))?;
    let graph = ggml::graph::GraphRef::new(&ctx, 4, false)?;
    graph.expand(ssm::ssm_scan(&ctx, [one, one, one, one, one, one, ids], 1)?, true)?;
    let error = ggml::cpu::compute(graph, Default::default()).unwrap_err().to_string();
    assert!(error.contains("id 7") && error.contains("1 states"), "{error}");
    assert!(ssm::ssm_scan(&ctx, [one, one, one, one, one, one, ids], 0).is_err());
    Ok(())
}
