//! The indexer and hyper-connections of DeepSeek models.

mod indexer;
mod sinkhorn;
mod streams;

pub use indexer::{LIGHTNING_INDEXER, lightning_indexer};
pub use sinkhorn::{DSV4_HC_COMB, dsv4_hc_comb};
pub use streams::{DSV4_HC_POST, DSV4_HC_PRE, dsv4_hc_post, dsv4_hc_pre, dsv4_hc_pre_gated};
