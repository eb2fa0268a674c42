//! Attention by its definition, one query at a time.

use super::Attention;
use crate::error::Result;
use crate::kernel::{Exec, Row, RowReader, Scratch, ViewMut};
use crate::simd::reduce;

pub fn attend(exec: &Exec, problem: &Attention, output: ViewMut) -> Result<()> {
    exec.map_rows(output, [], 2 * problem.key_count() + 1, |row, [], output| attend_row(problem, row, output))
}

/// Keys that the mask hides are never read.
pub fn attend_row(problem: &Attention, row @ [head, query, batch]: Row, output: &mut [f32]) -> Result<()> {
    let Attention { keys, values, scale, softcap, .. } = *problem;
    let (mut scores, mut queries) = (Scratch::new(problem.key_count())?, RowReader::new(problem.queries));
    problem.read_biases(row, 0..scores.len(), &mut scores)?;
    let q = queries.row([query, head, batch])?;
    let ([_, k2, k3], mut key_rows) = (problem.first_row(keys, head, batch), RowReader::new(keys));
    for (key, score) in scores.iter_mut().enumerate() {
        if let Some(row) = problem.stored_at(key, batch).filter(|_| *score != f32::NEG_INFINITY) {
            let k = key_rows.row([row, k2, k3])?;
            let product = vectorized!(reduce::dot(q, k)) as f32 * scale;
            *score += if softcap == 0.0 { product } else { softcap * (product / softcap).tanh() };
        }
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
}
