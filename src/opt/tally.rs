//! The loss, predictions and accuracy over the batches that have been evaluated.

use super::Objective;
use crate::backend::read_tensor;
use crate::error::Result;
use crate::sys::memory::try_reserve;

/// A value and its standard error, which is NaN while there are too few samples.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub value: f64,
    pub error: f64,
}

#[derive(Default)]
pub struct Tally {
    pub datapoints: usize,
    pub predictions: Vec<i32>,
    /// The datapoints whose labels are not ignored.
    counted: f64,
    /// `None` once a batch has had no predictions.
    correct: Option<i64>,
    /// Whether a batch's loss is a mean over its datapoints, rather than a sum.
    is_mean: bool,
    /// The loss, summed over the datapoints.
    total: f64,
    /// Welford's running count, mean and sum of squared deviations of the batches' losses.
    batches: f64,
    mean: f64,
    deviations: f64,
}

impl Tally {
    /// Adds the batch that has just been computed. A mean loss was divided by `mean_divisor`.
    pub(super) fn add(&mut self, objective: &Objective, mean_divisor: Option<usize>) -> Result<()> {
        let (is_first, is_mean) = (self.batches == 0.0, mean_divisor.is_some());
        ensure!(is_first || self.is_mean == is_mean, "a result cannot mix summed and averaged losses; reset it first");
        let (mut loss, mut correct) = ([0; 4], [0; 8]);
        read_tensor(objective.loss, 0, &mut loss)?;
        objective.correct.map_or(Ok(()), |count| read_tensor(count, 0, &mut correct))?;
        let mut counted = [0f32];
        objective.counted.map_or(Ok(()), |count| read_tensor(count, 0, bytemuck::cast_slice_mut(&mut counted)))?;
        let counted = if objective.counted.is_some() { counted[0].into() } else { objective.datapoints as f64 };
        if let Some(predictions) = objective.predictions {
            let known = self.predictions.len();
            try_reserve(&mut self.predictions, objective.datapoints)?;
            self.predictions.resize(known + objective.datapoints, 0);
            read_tensor(predictions, 0, bytemuck::cast_slice_mut(&mut self.predictions[known..]))?;
        }
        let so_far = objective.correct.and(if is_first { Some(0) } else { self.correct });
        self.correct = so_far.map(|so_far| so_far + i64::from_ne_bytes(correct));

        let loss = f64::from(f32::from_ne_bytes(loss)) * mean_divisor.unwrap_or(1) as f64;
        self.is_mean = is_mean;
        self.datapoints += objective.datapoints;
        self.counted += counted;
        self.total += if is_mean { loss * counted } else { loss };
        self.batches += 1.0;
        let surprise = loss - self.mean;
        self.mean += surprise / self.batches;
        self.deviations += surprise * (loss - self.mean);
        Ok(())
    }

    /// The error of a sum is the standard deviation of one batch's loss, as in ggml 1.0.
    pub fn loss(&self) -> Estimate {
        let variance = if self.batches < 2.0 { f64::NAN } else { self.deviations / (self.batches - 1.0) };
        match self.is_mean {
            true => Estimate { value: self.total / self.counted, error: (variance / self.batches).sqrt() },
            false => Estimate { value: self.total, error: variance.sqrt() },
        }
    }

    pub fn accuracy(&self) -> Estimate {
        let count = self.counted;
        let value = self.correct.map_or(f64::NAN, |correct| correct as f64 / count);
        Estimate { value, error: (value * (1.0 - value) / (count - 1.0)).sqrt() }
    }
}
