use ggml::ops::loss;

use super::harness::*;

cases![cross_entropy, cross_entropy_back];

fn log_soft_max(logits: &Array) -> Array {
    logits.map_rows(|_, row| {
        let total = row.iter().map(|x| x.exp()).sum::<f64>().ln();
        row.iter().map(|x| x - total).collect()
    })
}

/// Some logits are so far apart that their softmax underflows, and labels do not sum to 1.
fn operands(d: &Draw) -> [TensorRef; 2] {
    let (shape, reach) = (d.shape(), d.pick(&[2.0, 2.0, 70.0]));
    [d.float_in(shape, -reach..reach), d.float_in(shape, 0.0..1.0 / (shape[0] as f32).sqrt())]
}

fn cross_entropy(d: &Draw) -> Result<Check> {
    let [logits, labels] = operands(d);
    d.expect(loss::cross_entropy_loss(d.ctx, logits, labels)?, move |v| {
        let total: f64 =
            log_soft_max(&v[logits]).data.iter().zip(&v[labels].data).map(|(log, label)| -log * label).sum();
        Array::new([1; 4], vec![total / logits.layout().rows() as f64])
    })
}

fn cross_entropy_back(d: &Draw) -> Result<Check> {
    let ([logits, labels], grad) = (operands(d), d.float([1; 4]));
    d.expect(loss::cross_entropy_loss_back(d.ctx, grad, logits, labels)?, move |v| {
        let scale = v[grad].data[0] / logits.layout().rows() as f64;
        log_soft_max(&v[logits]).map_rows(|at, logs| {
            let (labels, mass) = (v[labels].row(at), v[labels].row(at).iter().sum::<f64>());
            logs.iter().zip(labels).map(|(log, label)| (log.exp() * mass - label) * scale).collect()
        })
    })
}
