use ggml::ops::reduce;

use super::harness::*;

cases![sum, sum_rows, mean, cumsum, argmax, count_equal];

fn sum(d: &Draw) -> Result<Check> {
    let a = d.float(d.shape());
    d.expect(reduce::sum(d.ctx, a)?, move |v| Array::new([1; 4], vec![v[a].data.iter().sum()]))
}

fn sum_rows(d: &Draw) -> Result<Check> {
    let a = d.float(d.shape());
    d.expect(reduce::sum_rows(d.ctx, a)?, move |v| v[a].map_rows(|_, x| vec![x.iter().sum()]))
}

fn mean(d: &Draw) -> Result<Check> {
    let a = d.float(d.shape());
    d.expect(reduce::mean(d.ctx, a)?, move |v| v[a].map_rows(|_, x| vec![x.iter().sum::<f64>() / x.len() as f64]))
}

fn cumsum(d: &Draw) -> Result<Check> {
    let a = d.float(d.shape());
    let advance = |sum: &mut f64, x: &f64| {
        *sum += x;
        Some(*sum)
    };
    d.expect(reduce::cumsum(d.ctx, a)?, move |v| v[a].map_rows(|_, x| x.iter().scan(0.0, advance).collect()))
}

/// The last of equal maxima.
fn argmax(d: &Draw) -> Result<Check> {
    let a = d.float(d.shape());
    let [len, n1, n2, n3] = a.shape();
    d.expect(reduce::argmax(d.ctx, a)?, move |v| {
        let positions = v[a].map_rows(|_, x| vec![(0..len).max_by(|&i, &j| x[i].total_cmp(&x[j])).unwrap() as f64]);
        Array::new([n1, n2, n3, 1], positions.data)
    })
}

fn count_equal(d: &Draw) -> Result<Check> {
    let (shape, integers) = (d.shape(), d.flip());
    let [a, b] =
        [(); 2].map(|()| d.operand(if integers { Type::I32 } else { d.float_type() }, shape, |_| d.int(..3) as f64));
    d.expect(reduce::count_equal(d.ctx, a, b)?, move |v| {
        Array::new([1; 4], vec![v[a].data.iter().zip(&v[b].data).filter(|(a, b)| a == b).count() as f64])
    })
}
