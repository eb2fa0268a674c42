use ggml::ops::sort::{self, SortOrder};

use super::harness::*;

cases![argsort, top_k, argsort_top_k, top_k_mask];

/// Short rows or long ones, with ties, NaN, infinities and both zeros.
fn awkward(d: &Draw) -> TensorRef {
    let shape = if d.int(..3) == 0 { [d.size(3000, 9000), d.size(2, 5), 1, 1] } else { d.shape() };
    let (special, rarity) = ([f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0], d.pick(&[1, 3, 50]));
    d.operand(d.float_type(), shape, |_| if d.int(..rarity) == 0 { d.pick(&special) } else { d.real(-9.0..9.0).into() })
}

fn ranked(a: &Array, order: SortOrder, k: usize) -> Array {
    a.map_rows(|_, row| {
        let rank = |i: usize| {
            if row[i].is_nan() { (1, 0.0) } else { (0, if order == SortOrder::Asc { row[i] } else { -row[i] }) }
        };
        let mut indices: Vec<_> = (0..row.len()).collect();
        indices.sort_by(|&i, &j| rank(i).partial_cmp(&rank(j)).unwrap());
        indices[..k].iter().map(|&i| i as f64).collect()
    })
}

fn argsort(d: &Draw) -> Result<Check> {
    let (a, order) = (awkward(d), d.pick(SortOrder::ALL));
    d.expect(sort::argsort(d.ctx, a, order)?, move |v| ranked(&v[a], order, a.shape()[0]))
}

fn top_k(d: &Draw) -> Result<Check> {
    let a = awkward(d);
    let k = d.int(1..=a.shape()[0].div_ceil(d.pick(&[1, 4, 50])));
    d.expect(sort::top_k(d.ctx, a, k as i32)?, move |v| ranked(&v[a], SortOrder::Desc, k))
}

fn argsort_top_k(d: &Draw) -> Result<Check> {
    let a = d.float(d.shape());
    let k = d.int(1..=a.shape()[0]);
    d.expect(sort::argsort_top_k(d.ctx, a, k as i32)?, move |v| ranked(&v[a], SortOrder::Desc, k))
}

fn top_k_mask(d: &Draw) -> Result<Check> {
    let (shape, blocked) = (d.shape(), d.flip());
    let (cells, choices) = (shape[0], if blocked { d.int(1..6) } else { shape[0] });
    let loose = |shape, bound: usize| d.operand(Type::I32, shape, |_| d.int(..bound + 2) as f64 - 1.0);
    let (mask, picks) = (d.float(with(d.divisor(shape), 0, cells)), loose(with(shape, 0, 3), choices));
    let score =
        d.flip().then(|| d.operand(d.float_type(), with(shape, 0, choices), |_| d.pick(&[1.0, f64::NEG_INFINITY])));
    let (blocks, extra) =
        (blocked.then(|| loose([2, choices, 1, 1], cells)), d.flip().then(|| loose(with(shape, 0, 2), cells)));
    d.expect_within(
        0.0,
        sort::top_k_mask(d.ctx, mask, picks, score.map(|score| d.constant(score)), blocks, extra)?,
        move |v| {
            Array::from_fn(shape, |i| {
                let chooses = |pick: usize| {
                    score.is_none_or(|score| v[score][with(i, 0, pick)].is_finite())
                        && blocks.map_or(pick == i[0], |blocks| v[blocks].row([0, pick, 0, 0]).contains(&(i[0] as f64)))
                };
                let picked =
                    v[picks].row(i).iter().any(|&pick| (0.0..choices as f64).contains(&pick) && chooses(pick as usize));
                let kept = picked || extra.is_some_and(|extra| v[extra].row(i).contains(&(i[0] as f64)));
                if kept { v[mask].repeated(i) } else { f64::NEG_INFINITY }
            })
        },
    )
}
