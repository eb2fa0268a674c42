//! Attention by its definition, one query at a time.

use super::{Attention, alibi_slope};
use crate::error::Result;
use crate::kernel::{Exec, RowReader, Scratch};
use crate::simd::reduce;

pub fn attend(exec: &Exec, problem: &Attention) -> Result<()> {
    let Attention { keys, values, scale, softcap, .. } = *problem;
    let key_count = problem.key_count();
    let queries = problem.queries.reordered([0, 2, 1, 3]);
    exec.map_rows(problem.output, [queries], 2 * key_count + 1, |[head, query, batch], [q], output| {
        let mut scores = Scratch::filled(0.0, key_count)?;
        if let Some(mask) = problem.mask {
            mask.read(mask.repeated_row([query, head, batch]), 0, &mut scores)?;
        }
        let slope = alibi_slope(problem.max_bias, head, problem.heads());
        let ([_, k2, k3], mut key_rows) = (problem.first_row(keys, head, batch), RowReader::new(keys));
        for (key, score) in scores.iter_mut().enumerate() {
            *score = match problem.stored_at(key, batch).filter(|_| *score != f32::NEG_INFINITY) {
                Some(row) => {
                    let k = key_rows.row([row, k2, k3])?;
                    let product = vectorized!(reduce::dot(q, k)) as f32 * scale;
                    slope * *score + if softcap == 0.0 { product } else { softcap * (product / softcap).tanh() }
                }
                None => f32::NEG_INFINITY,
            };
        }

        let sink = problem.sinks.map_or(f32::NEG_INFINITY, |sinks| sinks[head]);
        let top = scores.iter().fold(sink.max(f32::MIN), |top, &score| top.max(score));
        let mut total = f64::from((sink - top).exp());
        let ([_, v2, v3], mut value_rows) = (problem.first_row(values, head, batch), RowReader::new(values));
        output.fill(0.0);
        for (key, &score) in scores.iter().enumerate() {
            if let Some(row) = problem.stored_at(key, batch).filter(|_| score != f32::NEG_INFINITY) {
                let (weight, value) = ((score - top).exp(), value_rows.row([row, v2, v3])?);
                vectorized!(output.iter_mut().zip(value).for_each(|(sum, value)| *sum += weight * value));
                total += f64::from(weight);
            }
        }
        if total != 0.0 {
            output.iter_mut().for_each(|sum| *sum /= total as f32);
        }
        Ok(())
    })
}
