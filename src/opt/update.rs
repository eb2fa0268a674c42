//! The nodes that change parameters by their gradients. Both `ggml-opt.h` and the lazy tensors' optimizer take them from here.

use crate::error::Result;
use crate::layers::clip_factor;
use crate::ops::copy::cpy;
use crate::ops::formula::Formula;
use crate::ops::optimizer;
use crate::tensor::{Context, TensorRef};

/// One parameter, and the state that its step writes.
pub struct Update {
    pub parameter: TensorRef,
    pub gradient: TensorRef,
    /// As `Optimizer::settings` lists them.
    pub settings: TensorRef,
    /// AdamW's. Without them it is gradient descent.
    pub moments: Option<[TensorRef; 2]>,
    /// An F16 or BF16 parameter in F32, which is stepped in its place.
    pub master: Option<TensorRef>,
    pub momentum: Option<Momentum>,
}

/// As in PyTorch, the weight decay goes through the velocity, so the settings must not have it too.
pub struct Momentum {
    pub velocity: TensorRef,
    pub kept: f32,
    pub weight_decay: f32,
    pub nesterov: bool,
}

/// A node for each update. With `max_norm`, the gradients are clipped first.
pub fn steps(ctx: &Context, updates: &[Update], max_norm: Option<f32>) -> Result<Vec<TensorRef>> {
    let (f, gradients): (_, Vec<_>) = (Formula(ctx), updates.iter().map(|update| update.gradient).collect());
    let factor = max_norm.map(|max_norm| clip_factor(ctx, &gradients, max_norm)).transpose()?;
    let step = |&Update { parameter, gradient, settings, moments, master, ref momentum }: &Update| {
        let mut direction = factor.map_or(Ok(gradient), |factor| f.mul(gradient, factor))?;
        if let Some(Momentum { velocity, kept, weight_decay, nesterov }) = *momentum {
            if weight_decay != 0.0 {
                direction = f.add(direction, f.scale(parameter, weight_decay)?)?;
            }
            let velocity = cpy(ctx, f.add(f.scale(velocity, kept)?, direction)?, velocity)?;
            direction = if nesterov { f.add(f.scale(velocity, kept)?, direction)? } else { velocity };
        }
        let stepped = |weights| optimizer::step(ctx, weights, direction, moments, settings);
        let step = match master {
            Some(master) => cpy(ctx, stepped(optimizer::refreshed_master(ctx, master, parameter)?)?, parameter)?,
            None => stepped(parameter)?,
        };
        step.set_joined_name(&[b"step for ", parameter.name().as_bytes()]);
        Ok(step)
    };
    updates.iter().map(step).collect()
}
