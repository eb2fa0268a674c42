//! Fails each large allocation of a job in turn. The job must report that, and then work when it is run again.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ffi::CString;
use std::ptr::null_mut;

use ggml::alloc::{BufferIndices, GraphAllocator};
use ggml::autodiff::build_backward;
use ggml::backend::host;
use ggml::cpu;
use ggml::dtype::Type;
use ggml::error::{ErrorKind, Result};
use ggml::gguf::{Gguf, Input, Key, TensorData, TensorInfo, Value};
use ggml::graph::GraphRef;
use ggml::kernel::Exec;
use ggml::ops::Placement::{InPlace, New};
use ggml::ops::{reduce, unary};
use ggml::sched::{Options, Scheduler};
use ggml::tensor::{Context, Number, TensorFlag, TensorRef};

/// Allocations of a fixed size, of which the buffer of a file is the largest, stay below this.
const LARGE: usize = (64 << 10) + 1;
/// Enough items that a pointer for each is a large allocation.
const MANY: usize = LARGE / 8 + 100;

thread_local! {
    /// How many large allocations this thread may make before one fails.
    static ALLOWED: Cell<Option<usize>> = const { Cell::new(None) };
}

fn refuses(size: usize) -> bool {
    size >= LARGE && ALLOWED.replace(ALLOWED.get().and_then(|allowed| allowed.checked_sub(1))) == Some(0)
}

struct Refusing;

#[global_allocator]
static ALLOCATOR: Refusing = Refusing;

// SAFETY: this is the system's allocator, except that it sometimes returns null.
unsafe impl GlobalAlloc for Refusing {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        if refuses(layout.size()) { null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// Arenas, buffers and scratch memory come from this function of the C library, which the test program replaces.
#[cfg(unix)]
#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(memory: *mut *mut libc::c_void, alignment: usize, size: usize) -> libc::c_int {
    // SAFETY: the caller passes a valid alignment, and room for the pointer.
    unsafe {
        *memory =
            if refuses(size) { null_mut() } else { libc::aligned_alloc(alignment, size.next_multiple_of(alignment)) };
        if (*memory).is_null() { libc::ENOMEM } else { 0 }
    }
}

/// `job` gets what `prepare` has made. Each attempt has a new thread, which has no scratch memory yet.
/// Returns the number of allocations.
pub fn fail_each<T>(prepare: impl Fn() -> T + Sync, job: impl Fn(&mut T) -> Result<()> + Sync) -> usize {
    let attempt = |allowed| {
        let mut prepared = prepare();
        ALLOWED.set(Some(allowed));
        let outcome = job(&mut prepared);
        let was_refused = ALLOWED.take().is_none();
        match outcome {
            Ok(()) => assert!(!was_refused, "the failure of allocation {allowed} went unreported"),
            Err(error) => {
                assert!(was_refused && error.kind() == ErrorKind::OutOfMemory, "allocation {allowed}: {error}");
                job(&mut prepared).unwrap_or_else(|error| panic!("after allocation {allowed} had failed: {error}"));
            }
        }
        was_refused
    };
    (0..).take_while(|&allowed| std::thread::scope(|scope| scope.spawn(|| attempt(allowed)).join().unwrap())).count()
}

/// A loss at the end of a long chain, half of which is in place.
fn chain(ctx: &Context) -> Result<TensorRef> {
    let start = ctx.new_tensor(Type::F32, [1; 4])?;
    start.mark(TensorFlag::Param);
    let end =
        (0..MANY).try_fold(start, |x, step| unary::scale(ctx, x, -1.0, if step % 2 == 0 { New } else { InPlace }))?;
    reduce::sum(ctx, end).inspect(|loss| loss.mark(TensorFlag::Loss))
}

fn graph_of_chain() -> (Context, GraphRef) {
    let ctx = Context::growing(true).unwrap();
    let graph = GraphRef::new(&ctx, MANY + 2, false).unwrap();
    graph.expand(chain(&ctx).unwrap(), true).unwrap();
    (ctx, graph)
}

#[test]
fn building_a_graph_and_its_gradients() {
    let build = |ctx: &mut Context| {
        let graph = GraphRef::new(ctx, 2 * MANY + 8, true)?;
        graph.expand(chain(ctx)?, true)?;
        build_backward(ctx, graph, |_| Ok(None))
    };
    assert!(fail_each(|| Context::growing(true).unwrap(), build) > 5);
}

#[test]
fn allocating_a_graph() {
    let prepare = || (GraphAllocator::new(&[host::buffer_type()]).unwrap(), graph_of_chain());
    let allocate = |(allocator, (_, graph)): &mut (GraphAllocator, (Context, GraphRef))| {
        allocator.reserve(*graph, BufferIndices::default())?;
        assert!(allocator.allocate(*graph)?);
        cpu::compute_with(*graph, &Exec::serial(false))
    };
    assert!(fail_each(prepare, allocate) > 2);
}

#[test]
fn scheduling_a_graph() {
    let backend = || cpu::device().init(None).unwrap().unwrap();
    let prepare = || (Scheduler::new(&[backend()], None, Options::default()).unwrap(), graph_of_chain());
    let schedule = |(scheduler, (_, graph)): &mut (Scheduler, (Context, GraphRef))| {
        scheduler.reset()?;
        scheduler.allocate(*graph)?;
        scheduler.run().map(drop)
    };
    assert!(fail_each(prepare, schedule) > 2);
}

#[test]
fn making_and_reading_a_file() {
    let ctx = Context::growing(false).unwrap();
    let tensor = ctx.new_tensor(Type::F32, [8, 1, 1, 1]).unwrap();
    tensor.fill(Number::Int(1)).unwrap();
    let long_text = CString::new(vec![b'x'; LARGE]).unwrap();
    let make = || {
        let mut gguf = Gguf::default();
        for number in 0..MANY / 2 {
            tensor.set_name(format!("tensor {number}").as_bytes());
            gguf.tensors.push(TensorInfo::of(tensor)?)?;
            gguf.metadata.set(Key::new(format!("key {number}").as_bytes())?, Value::scalar(number as u32)?)?;
        }
        gguf.metadata.set(Key::new(b"words")?, Value::from_strings(true, MANY, |_| Ok(c"word"))?)?;
        gguf.metadata.set(Key::new(b"text")?, Value::from_strings(false, 1, |_| Ok(&long_text))?)?;
        Gguf::default().metadata.merge(&gguf.metadata).map(|()| gguf)
    };
    assert!(fail_each(|| (), |()| make()?.write(&mut std::io::sink(), false)) > 5);

    let mut bytes = Vec::new();
    make().unwrap().write(&mut bytes, false).unwrap();
    let read = |(): &mut ()| Gguf::read(Input::new(&mut &bytes[..], 0, bytes.len() as u64), TensorData::Read).map(drop);
    assert!(fail_each(|| (), read) > 5);
}

#[test]
fn printing_a_tensor() {
    let ctx = Context::growing(false).unwrap();
    let tensor = ctx.new_tensor(Type::F32, [MANY, 2, 1, 1]).unwrap();
    tensor.fill(Number::Float(0.125)).unwrap();
    assert!(fail_each(|| (), |()| ggml::extras::print::text(tensor, true).map(drop)) > 1);
}
