//! Passes over a dataset.

use std::cell::{Cell, RefCell};

use super::progress::{clock, print};
use super::{Config, Dataset, Model, Progress, Tally, Trainer};
use crate::error::Result;
use crate::sys::time::monotonic_micros;

/// Trains on the datapoints before `split`, or on all, and evaluates the rest. Each part has its own tally.
pub fn epoch(
    trainer: &Trainer,
    dataset: &Dataset,
    split: Option<usize>,
    [trained, evaluated]: [Option<&RefCell<Tally>>; 2],
    after_batch: impl Fn(Progress),
) -> Result<()> {
    let fixed = trainer.model().zip(trainer.objective()).filter(|_| trainer.is_fixed());
    let (Model { inputs, .. }, objective) =
        fixed.ok_or_else(|| error!("an epoch needs a context with static graphs"))?;
    let ([len, batch, ..], total) = (inputs.shape(), dataset.datapoints());
    let (split, data) = (split.unwrap_or(total), dataset.data);
    ensure!(
        inputs.shape() == [data.shape()[0], batch, 1, 1],
        "the rows of the inputs {inputs} must be those of {data}"
    );
    ensure!(split <= total, OutOfRange: "cannot train on {split} of {total} datapoints");
    ensure!(
        total.is_multiple_of(batch) && split.is_multiple_of(batch),
        "the {total} datapoints of {len} elements, and the {split} to train on, must be whole batches of {batch}"
    );
    for (training, batches, tally) in
        [(true, 0..split / batch, trained), (false, split / batch..total / batch, evaluated)]
    {
        let (start_micros, total) = (monotonic_micros(), batches.len() as i64);
        for (done, index) in (1..).zip(batches) {
            dataset.load_batch(inputs, objective.labels, index as i64)?;
            trainer.allocate(training)?;
            trainer.evaluate(tally)?;
            after_batch(Progress { training, done, total, start_micros });
        }
    }
    Ok(())
}

/// A whole training run.
pub struct Fit<'a> {
    pub epochs: i64,
    /// Counts from 1, for the optimizer's settings to read.
    pub current_epoch: &'a Cell<i64>,
    /// Datapoints for each step of the optimizer.
    pub step_len: i64,
    /// The share of the dataset that is only evaluated.
    pub validation: f32,
    pub silent: bool,
}

/// The period of `config` is replaced by the one that `run` needs.
pub fn fit(config: Config, model: Model, dataset: &Dataset, run: Fit) -> Result<()> {
    let Fit { epochs, step_len, validation, silent, .. } = run;
    let (start, total, batch) = (monotonic_micros(), dataset.datapoints(), model.inputs.shape()[1]);
    let step = usize::try_from(step_len).unwrap_or(0);
    ensure!(
        total.is_multiple_of(step) && step.is_multiple_of(batch),
        "nbatch_logical, {step_len}, must divide the {total} datapoints and be a multiple of the {batch} in the inputs"
    );
    ensure!((0.0..1.0).contains(&validation), "val_split must be at least 0 and below 1, not {validation}");
    let split = total.min(((1.0 - validation) * (total / step) as f32) as usize * step);
    let trainer = Trainer::new(Config { period: (step / batch) as i64, ..config }, Some(model))?;

    // The order matters only where there is more than one step.
    if step < total {
        dataset.shuffle(&trainer.shuffler, None)?;
    }
    for number in 1..=epochs {
        run.current_epoch.set(number);
        if step < split {
            dataset.shuffle(&trainer.shuffler, Some(split))?;
        }
        if !silent {
            print(format!("epoch {number} of {epochs}\n"));
        }
        let [trained, evaluated]: [RefCell<Tally>; 2] = Default::default();
        epoch(&trainer, dataset, Some(split), [Some(&trained), Some(&evaluated)], |progress| {
            if !silent {
                progress.show(&trainer, Some(if progress.training { &trained } else { &evaluated }));
            }
        })?;
    }
    if !silent {
        print(format!("training took {}\n", clock(monotonic_micros() - start)));
    }
    Ok(())
}
