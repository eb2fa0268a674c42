//! all-MiniLM-L6-v2.

use ggml::{Attention, Index, Keep, Result, Tensor, Weights};

const LAYERS: usize = 6;
const HEADS: usize = 12;
const EPS: f32 = 1e-12;

fn layer(x: &Tensor, mask: &Tensor, w: &Weights) -> Result<Tensor> {
    let [q, k, v] = ["query", "key", "value"].map(|name| x.linear(&w.at("attention.self").at(name)));
    let mixed = q?.attention(&k?, &v?, &Attention::heads(HEADS).mask(mask))?;
    let x = (x + mixed.linear(&w.at("attention.output.dense")))?;
    let x = x.layer_norm(&w.at("attention.output.LayerNorm"), EPS)?;
    let hidden = x.linear(&w.at("intermediate.dense"))?.gelu()?;
    (x + hidden.linear(&w.at("output.dense")))?.layer_norm(&w.at("output.LayerNorm"), EPS)
}

/// From `[batch, tokens]` to the direction of the sum over each sentence's tokens, `[batch, 384]`.
pub fn embed(ids: &Tensor, mask: &Tensor, weights: &Weights) -> Result<Tensor> {
    let w = weights.at("embeddings");
    let x = (ids.embedding(&w.at("word_embeddings"))? + w.get("token_type_embeddings.weight")?.slice(0))?;
    let positions = w.get("position_embeddings.weight")?.slice(..ids.len(1)?)?;
    let mut x = (x + positions)?.layer_norm(&w.at("LayerNorm"), EPS)?;
    for index in 0..LAYERS {
        x = layer(&x, mask, &weights.at("encoder.layer").at(index))?;
    }
    let total = (x * mask.slice((.., .., Index::NewAxis)))?.sum(1)?;
    &total / total.square()?.sum(Keep(-1))?.sqrt()
}
