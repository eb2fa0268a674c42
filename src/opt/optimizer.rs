//! The optimizers and their settings.

use std::ffi::CStr;

use crate::error::Result;
use crate::failure::Fallback;
use crate::ops::optimizer::{ADAMW_SETTINGS, SGD_SETTINGS};
use crate::raw::Raw;

/// How gradients change the parameters.
///
/// C: enum ggml_opt_optimizer_type in ggml-opt.h
/// cbindgen:enum-trailing-values=[Count]
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Optimizer {
    /// Keeps two moments, each as large as the parameters.
    Adamw,
    Sgd,
}
c_enum!(Optimizer, "optimizer", [Adamw, Sgd]);

/// C: enum ggml_opt_optimizer_type
pub type RawOptimizer = Raw<Optimizer>;

impl Fallback for Optimizer {
    fn fallback() -> Self {
        Self::Adamw
    }
}

/// The settings of AdamW.
///
/// C: struct ggml_opt_adamw_params in ggml-opt.h
#[repr(C)]
#[derive(Clone, Copy)]
pub struct AdamwParams {
    /// The learning rate, 0 or more.
    pub alpha: f32,
    /// How much of the mean gradient each step keeps, from 0 to below 1.
    pub beta1: f32,
    /// The same for the mean squared gradient.
    pub beta2: f32,
    /// Added to the divisor of each step.
    pub eps: f32,
    /// The weight decay, from 0 to 1.
    pub wd: f32,
}

/// The settings of gradient descent.
///
/// C: struct ggml_opt_sgd_params in ggml-opt.h
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SgdParams {
    /// The learning rate, 0 or more.
    pub alpha: f32,
    /// The weight decay, from 0 to 1.
    pub wd: f32,
}

/// The settings for one step. Only those of the chosen optimizer are read.
///
/// C: struct ggml_opt_optimizer_params in ggml-opt.h
#[repr(C)]
#[derive(Clone, Copy)]
pub struct OptimizerParams {
    pub adamw: AdamwParams,
    pub sgd: SgdParams,
}

impl Default for OptimizerParams {
    fn default() -> Self {
        let adamw = AdamwParams { alpha: 1e-3, beta1: 0.9, beta2: 0.999, eps: 1e-8, wd: 0.0 };
        Self { adamw, sgd: SgdParams { alpha: 1e-3, wd: 0.0 } }
    }
}

impl Fallback for OptimizerParams {
    fn fallback() -> Self {
        Self::default()
    }
}

impl Optimizer {
    pub fn name(self) -> &'static CStr {
        match self {
            Self::Adamw => c"adamw",
            Self::Sgd => c"sgd",
        }
    }

    pub(super) fn settings_len(self) -> usize {
        match self {
            Self::Adamw => ADAMW_SETTINGS,
            Self::Sgd => SGD_SETTINGS,
        }
    }

    /// What the op reads at step `step`, counted from 1.
    pub fn settings(self, params: OptimizerParams, step: u64) -> Result<Vec<f32>> {
        let AdamwParams { beta1, beta2, eps, .. } = params.adamw;
        let (rate, decay) = match self {
            Self::Adamw => (params.adamw.alpha, params.adamw.wd),
            Self::Sgd => (params.sgd.alpha, params.sgd.wd),
        };
        ensure!(rate >= 0.0 && rate.is_finite(), "the learning rate must be at least 0 and finite, not {rate}");
        ensure!((0.0..=1.0).contains(&decay), "the weight decay must be from 0 to 1, not {decay}");
        if self == Self::Sgd {
            return Ok(vec![rate, decay]);
        }
        let in_range = [beta1, beta2].iter().all(|beta| (0.0..1.0).contains(beta));
        ensure!(in_range, "beta1 and beta2 must be at least 0 and below 1, not {beta1} and {beta2}");
        ensure!(eps >= 0.0, "eps must not be negative, but is {eps}");
        let unbias = |beta: f32| (1.0 - f64::from(beta).powf(step as f64)).recip() as f32;
        Ok(vec![rate, beta1, beta2, eps, decay, unbias(beta1), unbias(beta2)])
    }
}
