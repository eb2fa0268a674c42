//! Times the matrix and attention kernels, the decoders and the quantizers by themselves.
//!
//!     cargo bench -F __internals -- [WORD...]     runs the rows whose names hold every word; THREADS sets the thread count
//!
//! Products with few columns cycle through more weights than fit in any cache, so they show the memory bandwidth.

use std::time::{Duration, Instant};

use ggml::backend::{BufferType, Usage, host, write_tensor};
use ggml::cpu::{self, Settings, repack};
use ggml::dtype::Type;
use ggml::error::Result;
use ggml::graph::GraphRef;
use ggml::ops::{attention, matmul, view};
use ggml::tensor::{Context, Shape, TensorRef};

const DEPTH: usize = 2048;
const ROWS: usize = 2048;
const UNCACHED_BYTES: usize = 160 << 20;

/// Fills a tensor with a pattern of valid blocks.
fn fill(tensor: TensorRef) -> Result<TensorRef> {
    let (dtype, mut random) = (tensor.dtype(), fastrand::Rng::with_seed(1));
    let (mut pattern, mut values) = (vec![0; dtype.row_bytes(1 << 16)], vec![0.0; dtype.block_len()]);
    for block in pattern.chunks_mut(dtype.block_bytes()) {
        loop {
            random.fill(block);
            dtype.decoder().expect("a readable type")(block, &mut values);
            if (1e-3..if dtype.is_quantized() { 1e3 } else { 1.0 })
                .contains(&values.iter().map(|x| x.abs()).sum::<f32>())
            {
                break;
            }
        }
    }
    let mut bytes = pattern.repeat(tensor.nbytes().div_ceil(pattern.len()));
    bytes.truncate(tensor.nbytes());
    write_tensor(tensor, 0, &bytes).map(|()| tensor)
}

/// Builds a node from filled operands, and returns its best time in seconds.
fn time<const N: usize>(
    operands: [(Type, Shape, BufferType); N],
    build: impl FnOnce(&Context, [TensorRef; N]) -> Result<TensorRef>,
) -> Result<f64> {
    let (ctx, mut buffers) = (Context::growing(true)?, Vec::new());
    let mut tensors = [TensorRef::failed(); N];
    for (tensor, (dtype, shape, buffer_type)) in tensors.iter_mut().zip(operands) {
        *tensor = ctx.new_tensor(dtype, shape)?;
        buffers.push(buffer_type.alloc_tensors(&[*tensor])?);
        fill(*tensor)?;
    }
    buffers[0].iter().for_each(|weights| weights.set_usage(Usage::Weights));
    ctx.set_no_alloc(false);
    let graph = GraphRef::new(&ctx, 16, false)?;
    graph.expand(build(&ctx, tensors)?, true)?;

    let cores = std::thread::available_parallelism()?.get() as i32;
    let threads = std::env::var("THREADS").map_or(cores, |threads| threads.parse().expect("THREADS is a number"));
    best_time(|| cpu::compute(graph, Settings { threads, ..Settings::default() }).map(drop))
}

/// In seconds.
fn best_time(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let (begin, mut best) = (Instant::now(), Duration::MAX);
    while begin.elapsed() < Duration::from_millis(300) {
        let start = Instant::now();
        work()?;
        best = best.min(start.elapsed());
    }
    Ok(best.as_secs_f64())
}

fn main() -> Result<()> {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wanted =
        |name: &str| words.iter().all(|word| name.split(' ').any(|part| word.split(',').any(|word| word == part)));
    let report = |name: &str, operations: usize, bytes: usize, seconds: f64| {
        println!("{name:36}{:9.3} GOP/s{:9.3} GB/s", operations as f64 / seconds / 1e9, bytes as f64 / seconds / 1e9);
    };
    let plain = host::buffer_type();

    let weight_types = Type::ALL.iter().filter(|dtype| dtype.is_float() || dtype.is_quantized());
    for &dtype in weight_types.filter(|dtype| ![Type::Q8_1, Type::Q8_K].contains(dtype)) {
        let stores = [("plain", plain), ("repacked", repack::buffer_type())];
        for (store, buffer_type) in &stores[..if dtype.is_quantized() { 2 } else { 1 }] {
            for columns in [1, 2, 3, 4, 6, 8, 16, 512] {
                let name = format!("matmul {dtype} {store} x{columns}");
                if wanted(&name) {
                    let bytes = dtype.row_bytes(DEPTH * ROWS);
                    let matrices = if columns < 512 { UNCACHED_BYTES / bytes } else { 1 };
                    let weights = (dtype, [DEPTH, ROWS * matrices, 1, 1], *buffer_type);
                    let inputs = (Type::F32, [DEPTH, columns, 1, 1], plain);
                    let seconds = time([weights, inputs], |ctx, [a, b]| matmul::mul_mat(ctx, a, b))?;
                    report(&name, 2 * DEPTH * ROWS * matrices * columns, bytes * matrices, seconds);
                }
            }
        }
    }

    // On one thread and in the cache. An operation is one value.
    let mut random = fastrand::Rng::with_seed(1);
    let values: Vec<f32> = (0..8 * DEPTH).map(|_| random.f32() + random.f32() - 1.0).collect();
    let importance: Vec<f32> = (0..DEPTH).map(|_| random.f32()).collect();
    for &dtype in Type::ALL.iter().filter(|dtype| dtype.is_float() || dtype.is_quantized()) {
        let (mut bytes, mut decoded) = (vec![0; dtype.row_bytes(values.len())], values.clone());
        for job in ["decode", "encode", "quantize"] {
            if !wanted(&format!("{job} {dtype}")) || (job == "encode" && dtype.needs_importance()) {
                continue;
            }
            dtype.quantize(&values, DEPTH, Some(&importance), &mut bytes)?;
            let seconds = best_time(|| {
                match (job, dtype.decoder(), dtype.encoder()) {
                    ("decode", Some(decode), _) => decode(&bytes, &mut decoded),
                    ("encode", _, Some(encode)) => encode(&values, &mut bytes),
                    _ => dtype.quantize(&values, DEPTH, Some(&importance), &mut bytes)?,
                }
                Ok(())
            })?;
            report(&format!("{job} {dtype}"), values.len(), bytes.len(), seconds);
        }
    }

    for (dtype, width) in [(Type::F16, 64), (Type::F16, 128), (Type::Q8_0, 128)] {
        for (queries, keys) in [(1, 256), (1, 32768), (4, 32768), (512, 2048)] {
            let name = format!("attention {dtype} d{width} x{queries} k{keys}");
            if wanted(&name) {
                let (heads, kv_heads) = (16, 8);
                let cache = (dtype, [width, kv_heads, keys, 1], plain);
                let seconds = time([(Type::F32, [width, heads, queries, 1], plain), cache, cache], |ctx, operands| {
                    let [q, k, v] = operands.map(|operand| view::permute(ctx, operand, [0, 2, 1, 3]));
                    let params = attention::Params { scale: 0.1, max_bias: 0.0, softcap: 0.0 };
                    attention::flash_attn_ext(ctx, [q?, k?, v?], None, None, params)
                })?;
                report(
                    &name,
                    4 * width * heads * queries * keys,
                    2 * dtype.row_bytes(width * kv_heads * keys),
                    seconds,
                );
            }
        }
    }
    Ok(())
}
