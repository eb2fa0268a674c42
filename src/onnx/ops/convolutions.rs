//! Convolutions.

use super::norms::per_channel;
use super::windows::{self, Padding, Window, spatial};
use super::{Entry, activations, plus};
use crate::error::Result;
use crate::lazy::{Sliding, Tensor, Update};
use crate::onnx::call::{Call, Operator, plain, several};
use crate::onnx::setup::Setup;
use crate::onnx::stored::shape_of;
use crate::onnx::value::Value;

pub const OPERATORS: &[Entry] = &[
    ("Conv", 2..=3, |node| plain(conv(node)?)),
    ("ConvTranspose", 2..=3, conv_transpose),
    ("CausalConvWithState", 2..=4, causal_conv),
    ("Col2Im", 3..=3, columns_to_image),
];

pub const MICROSOFT: &[Entry] = &[("FusedConv", 2..=4, fused_conv)];

pub fn check_groups(x: &Tensor, weight: &Tensor, groups: usize) -> Result<()> {
    let fits = x.len(1)? == weight.len(1)? * groups && weight.len(0)?.is_multiple_of(groups);
    ensure!(fits, "the channels of {x:?} do not make {groups} groups for the weight {weight:?}");
    Ok(())
}

/// Adds input 2, if there is one.
fn biased(call: &Call, product: Tensor) -> Result<Tensor> {
    let (bias, outputs) = (call.maybe_tensor(2)?, product.shape()[1]);
    ensure!(bias.is_none_or(|bias| bias.shape() == [outputs]), "the bias must have the shape [{outputs}]");
    let bias = bias.map(|bias| per_channel(bias, product.axes())).transpose()?;
    plus(product, bias.as_ref())
}

fn conv(node: &mut Setup) -> Result<impl Fn(&Call) -> Result<Tensor> + use<>> {
    let (window, groups) = (Window::new(node)?, node.count("group", Some(1))?);
    Ok(move |call: &Call| {
        let (x, weight) = (call.tensor(0)?, call.tensor(1)?);
        check_groups(x, weight, groups)?;
        biased(call, x.conv(weight, &window.slidings(spatial(x)?, spatial(weight)?)?)?)
    })
}

fn fused_conv(node: &mut Setup) -> Result<Operator> {
    let (conv, numbers) = (conv(node)?, node.floats("activation_params")?);
    let activation = activations::fused(node, numbers.unwrap_or_default())?;
    plain(move |call| activation(plus(conv(call)?, call.maybe_tensor(3)?)?))
}

fn conv_transpose(node: &mut Setup) -> Result<Operator> {
    let (window, groups) = (Window::new(node)?, node.count("group", Some(1))?);
    let (extra, wanted) = (windows::numbers(node, "output_padding", 0)?, windows::numbers(node, "output_shape", 1)?);
    plain(move |call| {
        let (x, weight) = (call.tensor(0)?, call.tensor(1)?);
        let (lengths, size) = (spatial(x)?, spatial(weight)?);
        ensure!(lengths.len() == size.len(), "{x:?} and {weight:?} must have as many axes");
        let (mut slidings, extra) =
            (window.listed(size)?, windows::for_each_axis("output_padding", &extra, size.len(), 0)?);
        // Some files list the batch and the channels too.
        let wanted = wanted.as_ref().map(|shape| shape[if shape.len() == x.axes() { 2 } else { 0 }..].to_vec());
        windows::for_each_axis("output_shape", &wanted, size.len(), 0)?;
        for (axis, sliding) in slidings.iter_mut().enumerate() {
            let (len, stride, extra) = (lengths[axis] as isize, sliding.stride as isize, extra[axis] as isize);
            let whole = ((len - 1) * stride).saturating_add(windows::reach(sliding, size[axis]) + extra);
            let at_end = window.padding == Padding::Same { at_end: true };
            let kept = wanted.as_ref().map(|wanted| wanted[axis] as isize);
            if let Some(kept) = kept.or(matches!(window.padding, Padding::Same { .. }).then_some(len * stride)) {
                // What is wanted beyond the whole result goes to its end.
                sliding.padding = if kept > whole { [0, whole - kept] } else { windows::halves(whole - kept, at_end) };
            }
            sliding.padding[1] -= extra;
        }
        biased(call, x.conv_transpose(weight, &slidings, groups)?)
    })
}

fn causal_conv(node: &mut Setup) -> Result<Operator> {
    let is_gated = node.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    let sliding = Sliding { dilation: node.count("dilation", Some(1))?, ..Sliding::default() };
    several(2, move |call| {
        let (x, weight, dtype) = (call.tensor(0)?, call.tensor(1)?, call.value(0)?.dtype());
        let (len, kept) = (x.len(2)?, windows::reach(&sliding, weight.len(2)?) - 1);
        let whole = match call.maybe_tensor(3)? {
            Some(past) => Tensor::concatenate(&[past, x], 2)?,
            None => x.pad(&[[kept, 0]], 0.0)?,
        };
        ensure!(whole.len(2)? as isize == len as isize + kept, "its state must have {kept} steps");
        let sums = whole.conv(&(weight, call.maybe_tensor(2)?), &[sliding])?;
        let state = whole.narrow(2, len..whole.len(2)?)?;
        Ok(vec![Value::typed(if is_gated { sums.silu()? } else { sums }, dtype)?, Value::typed(state, dtype)?])
    })
}

fn columns_to_image(node: &mut Setup) -> Result<Operator> {
    let window = Window::new(node)?;
    plain(move |call| {
        let (x, lengths, size) = (call.tensor(0)?, shape_of(&call.ints(1)?)?, shape_of(&call.ints(2)?)?);
        let (slidings, pixels) = (window.slidings(&lengths, &size)?, lengths.iter().product());
        call.pass.afford(pixels)?;
        ensure!(x.axes() == 3 && !size.contains(&0), "{x:?} must be [batch, channels * block, places]");
        // The margins go to one more pixel, which is then dropped.
        let taps =
            windows::taps(&Tensor::arange(0..pixels)?.reshape(lengths.iter().copied())?, &size, &slidings, pixels)?;
        let targets = Tensor::stack(&taps.iter().collect::<Vec<_>>(), 0)?.reshape([-1])?;
        let planes = [x.shape()[0], x.shape()[1] / taps.len()];
        let terms = x.reshape([planes[0], planes[1], targets.elements()])?;
        let sums =
            Tensor::zeros(&[planes[0], planes[1], pixels + 1])?.updated((.., .., &targets), terms, Update::Add)?;
        sums.narrow(2, 0..pixels)?.reshape([&planes, &lengths[..]].concat())
    })
}
