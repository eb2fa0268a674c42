use ggml::ops::norm;

use super::harness::*;

cases![layer, rms, l2, group, rms_back];

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

fn standardized(x: &[f64], eps: f32) -> Vec<f64> {
    let centre = mean(x.iter().copied());
    let spread = (mean(x.iter().map(|x| (x - centre).powi(2))) + f64::from(eps)).sqrt();
    x.iter().map(|x| (x - centre) / spread).collect()
}

/// Values around zero, or far from it, where a variance loses digits; and an epsilon.
fn operand(d: &Draw) -> (TensorRef, f32) {
    let centre = d.pick(&[0.0, 0.0, 20.0]);
    (d.float_in(d.shape(), centre - 2.0..centre + 2.0), d.pick(&[1e-3, 0.5]))
}

fn layer(d: &Draw) -> Result<Check> {
    let (a, eps) = operand(d);
    d.expect(norm::norm(d.ctx, a, eps, d.placement())?, move |v| v[a].map_rows(|_, x| standardized(x, eps)))
}

fn divided(a: &Array, divisor: impl Fn(&[f64]) -> f64) -> Array {
    a.map_rows(|_, row| {
        let divisor = divisor(row);
        row.iter().map(|x| x / divisor).collect()
    })
}

fn root_mean_square(x: &[f64], eps: f32) -> f64 {
    (dot(x, x) / x.len() as f64 + f64::from(eps)).sqrt()
}

fn rms(d: &Draw) -> Result<Check> {
    let (a, eps) = operand(d);
    d.expect(norm::rms_norm(d.ctx, a, eps, d.placement())?, move |v| divided(&v[a], |x| root_mean_square(x, eps)))
}

fn l2(d: &Draw) -> Result<Check> {
    let (a, eps) = (d.float(d.shape()), d.pick(&[0.1, 2.1]));
    d.expect(norm::l2_norm(d.ctx, a, eps, d.placement())?, move |v| {
        divided(&v[a], |x| dot(x, x).sqrt().max(eps.into()))
    })
}

fn group(d: &Draw) -> Result<Check> {
    let shape @ [width, height, channels, _] = [d.size(7, 150), d.size(4, 130), d.size(7, 7), d.size(3, 1)];
    let (a, groups, eps) = (d.float_in(shape, -1.0..3.0), d.pick(&[1, 2, 3, 32]), d.pick(&[1e-3, 0.5]));
    d.expect(norm::group_norm(d.ctx, a, groups as i32, eps, d.placement())?, move |v| {
        let images = v[a].data.chunks(width * height * channels);
        let groups = images.flat_map(|image| image.chunks(width * height * channels.div_ceil(groups)));
        Array::new(shape, groups.flat_map(|x| standardized(x, eps)).collect())
    })
}

fn rms_back(d: &Draw) -> Result<Check> {
    let (x, eps) = (d.float(d.shape()), d.pick(&[0.1, 0.5]));
    let grad = d.float(x.shape());
    d.expect(norm::rms_norm_back(d.ctx, grad, x, eps)?, move |v| {
        v[x].map_rows(|at, x| {
            let (grad, size) = (v[grad].row(at), root_mean_square(x, eps));
            let share = dot(grad, x) / x.len() as f64 / size.powi(3);
            grad.iter().zip(x).map(|(grad, x)| grad / size - x * share).collect()
        })
    })
}
