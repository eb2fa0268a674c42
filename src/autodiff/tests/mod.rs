mod caches;

use super::*;
use crate::cpu::{self, Settings};
use crate::ops::Placement::{InPlace, New};
use crate::ops::binary::{add, mul};
use crate::ops::reduce::{argmax, sum};
use crate::ops::unary::{scale, sqr};
use crate::ops::{copy, view};
use crate::tensor::{Context, Number};

fn vector(ctx: &Context, dtype: Type, values: &[f64]) -> TensorRef {
    let tensor = ctx.new_tensor(dtype, [values.len(), 1, 1, 1]).unwrap();
    (0..).zip(values).for_each(|(i, &value)| tensor.set_element([i, 0, 0, 0], Number::Float(value)).unwrap());
    tensor
}

fn parameter(ctx: &Context, dtype: Type, values: &[f64]) -> TensorRef {
    let tensor = vector(ctx, dtype, values);
    tensor.declare(TensorFlag::Param).unwrap();
    tensor
}

fn values(tensor: TensorRef) -> Vec<f32> {
    (0..tensor.elements() as i64).map(|i| tensor.element(tensor.unravel(i).unwrap()).unwrap().to_f32()).collect()
}

fn forward(ctx: &Context, output: TensorRef) -> Result<GraphRef> {
    let (loss, graph) = (sum(ctx, output)?, GraphRef::new(ctx, 64, true)?);
    loss.declare(TensorFlag::Loss)?;
    graph.expand(loss, true).map(|()| graph)
}

fn compute(graph: GraphRef, times: usize) -> Result<()> {
    reset(graph, |tensor, initial| tensor.fill(Number::Int((initial == Initial::One).into())))?;
    (0..times).try_for_each(|_| cpu::compute(graph, Settings::default()).map(drop))
}

fn gradient(ctx: &Context, output: TensorRef, x: TensorRef) -> Result<Vec<f32>> {
    let graph = forward(ctx, output)?;
    build_backward(ctx, graph, |_| Ok(None))?;
    compute(graph, 1)?;
    let grad = graph.grad(x).expect("the output depends on the parameter");
    assert!(grad.dtype() == Type::F32 && grad.layout().is_contiguous());
    Ok(values(grad))
}

#[test]
fn paths_add_up_in_f32_for_every_float_type() -> Result<()> {
    let ctx = &Context::growing(false)?;
    for dtype in [Type::F32, Type::F16, Type::BF16] {
        let x = parameter(ctx, dtype, &[1.0, -2.0, 3.0, 4.0]);
        let turned = view::transpose(ctx, view::reshape(ctx, copy::cast(ctx, x, Type::F32)?, [2, 2, 1, 1])?)?;
        let tiny = scale(ctx, turned, 1.0 / 4096.0, New)?;
        let y = add(ctx, mul(ctx, turned, turned, New)?, tiny, New)?;
        assert_eq!(gradient(ctx, y, x)?, [2.0, -4.0, 6.0, 8.0].map(|slope| slope + 1.0 / 4096.0), "{dtype}");
    }
    Ok(())
}

#[test]
fn accumulators_add_up_and_seeds_do_not() -> Result<()> {
    let ctx = &Context::growing(false)?;
    let (x, total) = (parameter(ctx, Type::F32, &[1.0, 2.0]), vector(ctx, Type::F32, &[9.0, 9.0]));
    let inner = sum(ctx, sqr(ctx, x, New)?)?;
    inner.declare(TensorFlag::Loss)?;
    let graph = forward(ctx, scale(ctx, inner, 2.0, New)?)?;
    build_backward(ctx, graph, |node| Ok((graph.node(node) == x).then_some(total)))?;
    compute(graph, 2)?;
    assert_eq!(values(total), [12.0, 24.0]);
    Ok(())
}

#[test]
fn in_place_nodes_work_even_if_they_destroy_what_is_needed() -> Result<()> {
    let ctx = &Context::growing(false)?;
    let x = parameter(ctx, Type::F32, &[1.0, 2.0]);
    let doubled = || scale(ctx, x, 2.0, New);
    let shifted = add(ctx, scale(ctx, doubled()?, 3.0, InPlace)?, x, InPlace)?;
    assert_eq!(gradient(ctx, sqr(ctx, shifted, New)?, x)?, [98.0, 196.0]);

    assert_eq!(gradient(ctx, sqr(ctx, doubled()?, InPlace)?, x)?, [8.0, 16.0]);
    // The sum finds the scaled values in both of its sources.
    let old = doubled()?;
    assert_eq!(gradient(ctx, add(ctx, scale(ctx, old, 3.0, InPlace)?, old, New)?, x)?, [12.0, 12.0]);
    Ok(())
}

#[test]
fn an_op_without_a_rule_is_refused_by_name_only_on_the_way_to_a_loss() -> Result<()> {
    let ctx = &Context::growing(false)?;
    let (x, settings) = (parameter(ctx, Type::F32, &[1.0, 2.0]), vector(ctx, Type::F32, &[0.1, 0.0]));
    let stepped = crate::ops::optimizer::opt_step_sgd(ctx, [x, settings, settings])?;
    let error = gradient(ctx, stepped, x).unwrap_err().to_string();
    assert!(error.contains("OPT_STEP_SGD") && error.contains("no gradient"), "{error}");

    let graph = forward(ctx, x)?;
    graph.expand(argmax(ctx, x)?, true)?;
    build_backward(ctx, graph, |_| Ok(None))?;
    assert!(
        build_backward(ctx, forward(ctx, settings)?, |_| Ok(None)).unwrap_err().to_string().contains("no parameter")
    );
    Ok(())
}
