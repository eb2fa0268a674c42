//! Shows how the bookkeeping grows: each job is timed for 10,000 and for 100,000 nodes or tensors.
//!
//!     cargo bench --bench scaling

use std::time::Instant;

use ggml::alloc::GraphAllocator;
use ggml::backend::host;
use ggml::cpu;
use ggml::dtype::Type;
use ggml::error::Result;
use ggml::gguf::{Gguf, TensorData, TensorInfo};
use ggml::graph::GraphRef;
use ggml::ops::Placement::New;
use ggml::ops::{binary, unary};
use ggml::sched::{Options, Scheduler};
use ggml::tensor::Context;

const SIZES: [usize; 2] = [10_000, 100_000];
const RUNS: usize = 15;

/// Residual blocks of three nodes, each of which also reads a result from far back.
fn build(ctx: &Context, nodes: usize) -> Result<GraphRef> {
    let mut results = vec![ctx.new_tensor(Type::F32, [16, 1, 1, 1])?];
    for block in 0..nodes / 3 {
        let (x, earlier) = (results[block], results[block / 2]);
        results.push(binary::add(ctx, binary::mul(ctx, unary::sin(ctx, x, New)?, earlier, New)?, x, New)?);
    }
    let graph = GraphRef::new(ctx, nodes, false)?;
    graph.expand(results[nodes / 3], true).map(|()| graph)
}

/// The sizes take turns, so that neither finds its own data in the cache.
fn report(name: &str, job: impl Fn(usize) -> Result<()>) -> Result<()> {
    let mut best = [f64::INFINITY; 2];
    for _ in 0..RUNS {
        for (best, size) in best.iter_mut().zip(SIZES) {
            let start = Instant::now();
            job(size)?;
            *best = best.min(1e3 * start.elapsed().as_secs_f64());
        }
    }
    println!("{name:<40} {:7.2} ms {:7.2} ms   ratio {:.1}", best[0], best[1], best[1] / best[0]);
    Ok(())
}

fn main() -> Result<()> {
    report("build, allocate with ggml_gallocr", |nodes| {
        let (ctx, mut allocator) = (Context::growing(true)?, GraphAllocator::new(&[host::buffer_type()])?);
        allocator.allocate(build(&ctx, nodes)?).map(|allocated| assert!(allocated))
    })?;
    let backend = cpu::device().init(None)?.expect("the CPU has a backend");
    report("build, schedule, plan, compute", |nodes| {
        let (ctx, scheduler) = (Context::growing(true)?, Scheduler::new(&[backend], None, Options::default())?);
        let graph = build(&ctx, nodes)?;
        scheduler.allocate(graph)?;
        graph.leafs().try_for_each(|leaf| leaf.fill(ggml::tensor::Number::Int(0)))?;
        scheduler.run().map(drop)
    })?;

    let (folder, ctx) = (tempfile::tempdir()?, Context::growing(false)?);
    let (path, tensor) = (|size| folder.path().join(format!("{size}.gguf")), ctx.new_tensor(Type::F32, [8, 1, 1, 1])?);
    tensor.fill(ggml::tensor::Number::Int(1))?;
    for size in SIZES {
        let mut gguf = Gguf::default();
        for number in 0..size {
            tensor.set_name(format!("blk.{number}.weight").as_bytes());
            gguf.tensors.push(TensorInfo::of(tensor)?)?;
        }
        gguf.write(&mut std::io::BufWriter::new(std::fs::File::create(path(size))?), false)?;
    }
    report("open a GGUF with its data", |size| Gguf::open(&path(size), TensorData::Read).map(drop))
}
