//! Prints an embedding for each sentence: `cargo run --release -- FOLDER SENTENCE...`

#![forbid(unsafe_code)]

mod model;

use ggml::{Tensor, Weights};
use tokenizers::{Encoding, PaddingParams, Tokenizer};

fn main() -> tokenizers::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let folder = arguments.next().ok_or("give the folder of all-MiniLM-L6-v2, and then sentences")?;
    let mut tokenizer = Tokenizer::from_file(format!("{folder}/tokenizer.json"))?;
    let encoded = tokenizer.with_padding(Some(PaddingParams::default())).encode_batch(arguments.collect(), true)?;
    let shape = [encoded.len(), encoded.first().ok_or("give at least one sentence")?.len()];
    let table =
        |part: fn(&Encoding) -> &[u32]| Tensor::new(&encoded.iter().map(part).collect::<Vec<_>>().concat(), &shape);

    let (ids, mask) = (table(Encoding::get_ids)?, table(Encoding::get_attention_mask)?);
    let embeddings = model::embed(&ids, &mask, &Weights::load(&folder)?)?;
    for embedding in embeddings.as_slice::<f32>()?.chunks(embeddings.len(1)?) {
        println!("{embedding:?}");
    }
    Ok(())
}
