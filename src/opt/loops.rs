//! Passes over a dataset.

use std::cell::{Cell, RefCell};

use super::progress::{clock, print};
use super::{Config, Dataset, Model, OptimizerParams, Progress, Tally, Trainer};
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
    let fixed = trainer.model().filter(|_| trainer.is_fixed());
    let Model { inputs, .. } = fixed.ok_or_else(|| error!("an epoch needs a context with static graphs"))?;
    let ([_, batch, ..], total) = (inputs.shape(), dataset.datapoints());
    let (split, data) = (split.unwrap_or(total), dataset.data);
    ensure!(
        inputs.shape() == [data.shape()[0], batch, 1, 1],
        "the rows of the inputs {inputs} must be those of {data}"
    );
    ensure!(split <= total, OutOfRange: "cannot train on {split} of {total} datapoints");
    ensure!(batch > 0, "the inputs {inputs} have no room for a datapoint");
    for (training, part, tally) in [(true, 0..split, trained), (false, split..total, evaluated)] {
        let (start_micros, total) = (monotonic_micros(), part.len().div_ceil(batch) as i64);
        for (done, start) in (1..).zip(part.clone().step_by(batch)) {
            let positions = start..part.end.min(start + batch);
            let run = || {
                trainer.select(Some(positions.len()).filter(|&len| len < batch))?;
                dataset.load_part(inputs, trainer.objective().and_then(|objective| objective.labels), positions)?;
                trainer.allocate(training)?;
                trainer.evaluate(tally).map(|()| after_batch(Progress { training, done, total, start_micros }))
            };
            // Outside an epoch, clients expect the labels of a whole batch.
            run().and(trainer.select(None))?;
        }
    }
    Ok(())
}

/// What the settings callback of a [`Fit`] gets a pointer to: the epoch, counted from 1.
///
/// Clients also pass the callback that reads whole settings from its pointer. The filler keeps that read in bounds, and
/// shows in its result.
///
/// cbindgen:ignore
#[repr(C)]
pub struct EpochCounter {
    number: Cell<i64>,
    filler: [u32; (size_of::<OptimizerParams>() - size_of::<i64>()) / size_of::<u32>()],
}

/// A NaN that no arithmetic produces.
const FILLER: u32 = 0x7fc5_e7c5;

impl Default for EpochCounter {
    fn default() -> Self {
        Self { number: Cell::new(1), filler: [FILLER; _] }
    }
}

impl EpochCounter {
    /// Passes on what a settings callback gave, unless that took a counter for settings.
    pub(super) fn refuse_as_settings(params: OptimizerParams) -> Result<OptimizerParams> {
        ensure!(
            params.adamw.wd.to_bits() != FILLER,
            "get_opt_pars is passed the epoch, so ggml_opt_get_constant_optimizer_params has no settings to read; \
             pass ggml_opt_get_default_optimizer_params or a function of your own, or set get_opt_pars_ud for \
             ggml_opt_init and call ggml_opt_epoch"
        );
        Ok(params)
    }
}

/// A whole training run.
pub struct Fit<'a> {
    pub epochs: i64,
    pub current_epoch: &'a EpochCounter,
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
        step > 0 && (step == batch || total.is_multiple_of(step) && step.is_multiple_of(batch)),
        "nbatch_logical, {step_len}, must be the {batch} in the inputs, or a multiple that divides the {total} datapoints"
    );
    ensure!((0.0..1.0).contains(&validation), "val_split must be at least 0 and below 1, not {validation}");
    let split = total.min(((1.0 - validation) * total.div_ceil(step) as f32) as usize * step);
    let trainer = Trainer::new(Config { period: (step / batch) as i64, ..config }, Some(model))?;

    // The order matters only where there is more than one step.
    if step < total {
        dataset.shuffle(&trainer.shuffler, None)?;
    }
    for number in 1..=epochs {
        run.current_epoch.number.set(number);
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
