//! For `make test-models`: `timed FOLDER BATCH TOKENS` builds the model once as a graph, and runs it for each line of its
//! input. It answers with the seconds that took, and the sum of the magnitudes of the result.

#[path = "../model.rs"]
mod model;

use std::time::Instant;

use ggml::{Graph, Tensor, Weights};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [folder, batch, tokens] = &arguments[..] else {
        return Err("give the model's folder, the batch and the number of tokens".into());
    };
    let (weights, shape) = (Weights::load(folder)?, [batch.parse()?, tokens.parse()?]);
    let ids = Tensor::arange(1000..1000 + shape[0] * shape[1])?.reshape(shape)?;
    let mask = Tensor::full(&shape, 1)?;
    let mut graph = Graph::new(&[&ids, &mask], |inputs| Ok(vec![model::embed(&inputs[0], &inputs[1], &weights)?]))?;
    for _ in std::io::stdin().lines() {
        let start = Instant::now();
        let values = graph.run(&[&ids, &mask])?[0].to_vec::<f32>()?;
        println!("{} {}", start.elapsed().as_secs_f64(), values.iter().map(|value| value.abs()).sum::<f32>());
    }
    Ok(())
}
