//! llama-client MODEL PROMPT: prints the system information and the eight likeliest next tokens.

use std::error::Error;
use std::ffi::CStr;

use llama_cpp_2::context::params::LlamaContextParams;
use llama_cpp_2::llama_backend::LlamaBackend;
use llama_cpp_2::llama_batch::LlamaBatch;
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::sampling::LlamaSampler;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, model, prompt] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: llama-client MODEL PROMPT".into());
    };
    let backend = LlamaBackend::init()?;
    let model = LlamaModel::load_from_file(&backend, model, &Default::default())?;
    // SAFETY: it returns a C string, which stays until the next call.
    println!("{:?}", unsafe { CStr::from_ptr(llama_cpp_sys_2::llama_print_system_info()) });

    let params = LlamaContextParams::default().with_n_threads(2).with_n_threads_batch(2);
    let mut context = model.new_context(&backend, params)?;
    let mut sampler = LlamaSampler::greedy();
    let mut tokens = model.vocab().tokenize(prompt.as_bytes(), true, false);
    let mut decoded = 0;
    for _ in 0..8 {
        let mut batch = LlamaBatch::new(tokens.len(), 1);
        for position in decoded..tokens.len() {
            batch.add(tokens[position], position.try_into()?, &[0], true)?;
        }
        context.decode(&mut batch)?;
        decoded = tokens.len();
        tokens.push(sampler.sample(&context, batch.n_tokens() - 1));
    }
    println!("{}", String::from_utf8(model.vocab().detokenize(&tokens, true, false))?);
    Ok(())
}
