use std::cell::RefCell;

use super::*;
use crate::backend::{OwnedBuffer, host, read_tensor, write_tensor};
use crate::cpu::CpuBackend;
use crate::dtype::Type;
use crate::error::Result;
use crate::graph::GraphRef;
use crate::ops::Placement::New;
use crate::ops::binary::{add, mul};
use crate::sched::Scheduler;
use crate::tensor::{Context, Number, TensorFlag, TensorRef};

fn set(tensor: TensorRef, values: &[f32]) -> Result<()> {
    write_tensor(tensor, 0, bytemuck::cast_slice(values))
}

fn get(tensor: TensorRef) -> Result<Vec<f32>> {
    let mut values = vec![0.0; tensor.elements()];
    read_tensor(tensor, 0, bytemuck::cast_slice_mut(&mut values)).map(|()| values)
}

/// An input of two elements and two parameters like it, all zero.
struct Bench {
    scheduler: Scheduler,
    x: TensorRef,
    parameters: [TensorRef; 2],
    ctx: Context,
    _buffer: Option<OwnedBuffer>,
}

impl Bench {
    fn new() -> Result<Self> {
        let ctx = Context::growing(true)?;
        let [x, a, b] = [(); 3].map(|()| ctx.new_tensor(Type::F32, [2, 1, 1, 1]).unwrap());
        let buffer = host::buffer_type().alloc_tensors(&[x, a, b])?;
        buffer.as_ref().unwrap().clear(0)?;
        [a, b].into_iter().try_for_each(|parameter| parameter.declare(TensorFlag::Param))?;
        Ok(Self {
            scheduler: Scheduler::new(&[CpuBackend::create().backend()], None, Default::default())?,
            x,
            parameters: [a, b],
            ctx,
            _buffer: buffer,
        })
    }

    /// Plain gradient descent with a learning rate of 1.
    fn config(&self, loss: LossType, most: BuildType, period: i64) -> Config<'_> {
        let params = || OptimizerParams { sgd: SgdParams { alpha: 1.0, wd: 0.0 }, ..Default::default() };
        Config {
            scheduler: &self.scheduler,
            loss,
            ignored_class: None,
            most,
            period,
            optimizer: Optimizer::Sgd,
            params: Box::new(params),
        }
    }

    fn product(&self, parameter: usize) -> Result<Model> {
        Ok(Model { inputs: self.x, outputs: mul(&self.ctx, self.x, self.parameters[parameter], New)? })
    }

    fn batch(&self, trainer: &Trainer, backward: bool, x: [f32; 2]) -> Result<()> {
        trainer.allocate(backward)?;
        set(self.x, &x)?;
        trainer.evaluate(None)
    }
}

#[test]
fn validation_between_batches_does_not_move_the_step() -> Result<()> {
    let bench = Bench::new()?;
    let trainer = Trainer::new(bench.config(LossType::Sum, BuildType::Opt, 2), Some(bench.product(0)?))?;
    for expected in [[-4.0, -6.0], [-8.0, -12.0]] {
        bench.batch(&trainer, true, [1.0, 2.0])?;
        bench.batch(&trainer, false, [50.0, 50.0])?;
        bench.batch(&trainer, true, [3.0, 4.0])?;
        assert_eq!(get(bench.parameters[0])?, expected);
    }
    Ok(())
}

#[test]
fn rebuilt_graphs_keep_parameters_apart_and_start_each_step_from_zero() -> Result<()> {
    let bench = Bench::new()?;
    let trainer = Trainer::new(bench.config(LossType::Sum, BuildType::Opt, 1), None)?;
    for (parameter, x) in [(0, [1.0, 2.0]), (1, [10.0, 20.0]), (0, [1.0, 2.0])] {
        let (model, graph) = (bench.product(parameter)?, GraphRef::new(&bench.ctx, 4, false)?);
        graph.expand(model.outputs, true)?;
        trainer.prepare(graph, model)?;
        bench.batch(&trainer, true, x)?;
    }
    assert_eq!([get(bench.parameters[0])?, get(bench.parameters[1])?], [[-2.0, -4.0], [-10.0, -20.0]]);
    assert!(trainer.allocate(true).unwrap_err().to_string().contains("ggml_opt_prepare_alloc"));
    assert!(trainer.evaluate(None).unwrap_err().to_string().contains("ggml_opt_alloc"));
    Ok(())
}

#[test]
fn a_deep_model_needs_no_graph_size_and_gradients_alone_leave_it_unchanged() -> Result<()> {
    let bench = Bench::new()?;
    let [a, _] = bench.parameters;
    let outputs = (0..2500).try_fold(bench.x, |sum, _| add(&bench.ctx, sum, a, New))?;
    let trainer =
        Trainer::new(bench.config(LossType::Sum, BuildType::Grad, 1), Some(Model { inputs: bench.x, outputs }))?;
    (0..2).try_for_each(|_| bench.batch(&trainer, true, [1.0, 2.0]))?;
    assert_eq!([get(trainer.accumulator(a).unwrap())?, get(a)?], [[5000.0; 2], [0.0; 2]]);
    Ok(())
}

#[test]
fn a_classifier_reports_its_predictions_in_the_shuffled_order() -> Result<()> {
    let bench = Bench::new()?;
    let dataset = Dataset::new((Type::F32, 2), (Type::F32, 2), 4, 1)?;
    set(dataset.data, &[1.0, 0.0, 1.0, 0.0, 0.0, 1.0, 0.0, 1.0])?;
    set(dataset.labels.unwrap(), &[1.0, 0.0, 1.0, 0.0, 0.0, 1.0, 1.0, 0.0])?;
    set(bench.parameters[0], &[1.0, 1.0])?;
    let trainer = Trainer::new(bench.config(LossType::CrossEntropy, BuildType::Forward, 1), Some(bench.product(0)?))?;
    dataset.shuffle(&trainer.shuffler, None)?;
    let (tally, mut rows) = (RefCell::default(), [[0f32; 2]; 4]);
    epoch(&trainer, &dataset, Some(0), [None, Some(&tally)], drop)?;
    dataset.gather(dataset.data, 0, bytemuck::cast_slice_mut(&mut rows))?;

    let tally: Tally = tally.take();
    assert_eq!(tally.predictions, rows.map(|row| row[1] as i32));
    assert_eq!((tally.accuracy().value, tally.accuracy().error), (0.75, 0.25));
    assert!(
        (tally.loss().value - ((-1f64).exp().ln_1p() + 0.25)).abs() < 1e-6 && (tally.loss().error - 0.25).abs() < 1e-6
    );
    assert!(trainer.allocate(true).is_err() && dataset.load_batch(bench.x, Some(bench.x), 4).is_err());
    Ok(())
}

#[test]
fn steps_too_small_for_16_bits_add_up_and_the_client_may_still_set_the_weights() -> Result<()> {
    for dtype in [Type::F16, Type::BF16] {
        let bench = Bench::new()?;
        let weights = bench.ctx.new_tensor(dtype, [2, 1, 1, 1])?;
        let _buffer = host::buffer_type().alloc_tensors(&[weights])?;
        weights.declare(TensorFlag::Param)?;
        let model = Model { inputs: bench.x, outputs: mul(&bench.ctx, bench.x, weights, New)? };
        let trainer = Trainer::new(bench.config(LossType::Sum, BuildType::Opt, 1), Some(model))?;
        for start in [12.0, 20.0] {
            weights.fill(Number::Float(start))?;
            (0..128).try_for_each(|_| bench.batch(&trainer, true, [1.0 / 1024.0, -1.0 / 512.0]))?;
            let moved = [0, 1].map(|index| weights.element([index, 0, 0, 0]).unwrap());
            assert_eq!(moved, [start - 0.125, start + 0.25].map(Number::Float), "{dtype}");
        }
    }
    Ok(())
}
