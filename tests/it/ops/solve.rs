use ggml::ops::solve::{self, System};

use super::harness::*;

cases![solve_tri];

fn solve_tri(d: &Draw) -> Result<Check> {
    let system @ System { left, lower, unit } = System { left: d.flip(), lower: d.flip(), unit: d.int(..3) == 0 };
    let (size, others, n2, n3) = (d.size(7, 50), d.size(11, 100), d.int(1..3), d.int(1..3));
    // A strong diagonal keeps the system well conditioned.
    let entry =
        |[column, row, ..]: Shape| if column == row { d.real(1.0..2.0) } else { d.real(-1.0..1.0) / size as f32 };
    let a = d.operand(d.float_type(), [size, size, n2, n3], |index| entry(index).into());
    let along = usize::from(left);
    let b = d.float(with([others, others, n2, n3], along, size));
    d.expect(solve::solve_tri(d.ctx, a, b, system)?, move |v| {
        let mut x = Array::zeros(b.shape());
        for line @ [_, _, i2, i3] in all_indices(with(b.shape(), along, 1)) {
            let factor =
                |equation, unknown| v[a][if left { [unknown, equation, i2, i3] } else { [equation, unknown, i2, i3] }];
            let order: Vec<_> = (0..size).map(|i| if left == lower { i } else { size - 1 - i }).collect();
            for (count, &i) in order.iter().enumerate() {
                let known: f64 = order[..count].iter().map(|&j| factor(i, j) * x[with(line, along, j)]).sum();
                x[with(line, along, i)] = (v[b][with(line, along, i)] - known) / if unit { 1.0 } else { factor(i, i) };
            }
        }
        x
    })
}
