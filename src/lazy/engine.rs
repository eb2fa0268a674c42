//! Gives a graph its memory and runs it: directly on the CPU, or through a scheduler if other devices take part.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_void};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::Device;
use super::device::wanted_threads;
use crate::alloc::GraphAllocator;
use crate::backend::{Backend, host};
use crate::cpu::{self, CpuBackend, Settings};
use crate::error::{Error, ErrorKind, Result};
use crate::failure::{self, Status};
use crate::graph::GraphRef;
use crate::kernel::own_kernel;
use crate::sched::{Options, Scheduler};

/// Up to this much working memory waits for the thread's next computation, which saves it the page faults.
const KEPT_BYTES: usize = 64 << 20;
/// Asking Python whether to stop takes its lock, so it is not asked after every node.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

type Interrupt = Option<Rc<dyn Fn() -> bool>>;

thread_local! {
    static SPARE: Cell<Option<GraphAllocator>> = const { Cell::new(None) };
    static COMPUTED: Cell<u64> = const { Cell::new(0) };
    static INTERRUPT: RefCell<Interrupt> = const { RefCell::new(None) };
}

/// How many of ggml's nodes, apart from views, the calling thread has computed for tensors. It measures work without a clock.
pub fn computed_nodes() -> u64 {
    COMPUTED.get()
}

/// Has the calling thread's computations ask `interrupt` now and then whether to stop.
pub fn set_interrupt(interrupt: Interrupt) {
    _ = INTERRUPT.try_with(|current| current.replace(interrupt));
}

/// For work that must not be left half done.
pub fn uninterrupted<R>(body: impl FnOnce() -> R) -> R {
    let interrupt = INTERRUPT.try_with(RefCell::take).ok().flatten();
    let result = body();
    set_interrupt(interrupt);
    result
}

/// Asks the calling thread's interrupt, if it has one.
pub fn is_interrupted() -> bool {
    INTERRUPT.try_with(|interrupt| interrupt.borrow().clone()).ok().flatten().is_some_and(|interrupt| interrupt())
}

struct Poll {
    interrupt: Interrupt,
    last: Cell<Instant>,
}

impl Poll {
    fn should_stop(&self) -> bool {
        let Some(interrupt) = self.interrupt.as_ref().filter(|_| self.last.get().elapsed() >= POLL_INTERVAL) else {
            return false;
        };
        let stops = interrupt();
        self.last.set(Instant::now());
        stops
    }
}

/// A graph that has its memory.
pub struct Engine {
    graph: GraphRef,
    allocator: Option<GraphAllocator>,
    /// Freed before the backends that it uses. The last of those is the CPU's.
    scheduler: Option<Scheduler>,
    backends: Vec<Backend>,
}

impl Engine {
    pub fn new(graph: GraphRef, devices: &[Device]) -> Result<Self> {
        let mut engine = Self { graph, allocator: None, scheduler: None, backends: Vec::new() };
        if devices.is_empty() {
            let spare = SPARE.try_with(Cell::take).ok().flatten();
            let mut allocator = spare.map_or_else(|| GraphAllocator::new(&[host::buffer_type()]), Ok)?;
            allocator.allocate(graph)?;
            graph.vouch_for_use_counts();
            engine.allocator = Some(allocator);
            return Ok(engine);
        }
        for device in devices {
            engine.backends.push(device.0.init(None)?.ok_or_else(|| error!(Unsupported: "{device} failed to start"))?);
        }
        engine.backends.push(CpuBackend::create().backend());
        let scheduler = engine.scheduler.insert(Scheduler::new(&engine.backends, None, Options::default())?);
        // A remote backend claims every op.
        for node in graph.nodes().filter(|node| own_kernel(node).is_some()) {
            scheduler.set_tensor_backend(node, engine.backends[devices.len()])?;
        }
        scheduler.allocate(graph)?;
        Ok(engine)
    }

    pub fn run(&self) -> Result<()> {
        let interrupt = INTERRUPT.try_with(|interrupt| interrupt.borrow().clone()).ok().flatten();
        let poll = Poll { interrupt, last: Cell::new(Instant::now()) };
        let threads = wanted_threads() as i32;
        COMPUTED.set(COMPUTED.get() + self.graph.nodes().filter(|node| !node.op().is_empty()).count() as u64);
        let status = match self.scheduler.as_ref().zip(self.backends.last()) {
            Some((scheduler, &cpu)) => run_scheduled(scheduler, CpuBackend::of(cpu)?, threads, &poll)?,
            None => {
                let should_stop = || poll.should_stop();
                let is_interrupted = poll.interrupt.as_ref().map(|_| &should_stop as _);
                cpu::compute(self.graph, Settings { threads, is_interrupted, ..Settings::default() })?
            }
        };
        match status {
            Status::Success => Ok(()),
            Status::Aborted => bail!(Io: "the computation was interrupted"),
            failure => bail!("the computation failed: {}", failure.text().to_string_lossy()),
        }
    }
}

fn run_scheduled(scheduler: &Scheduler, cpu: CpuBackend, threads: i32, poll: &Poll) -> Result<Status> {
    unsafe extern "C-unwind" fn should_stop(poll: *mut c_void) -> bool {
        // SAFETY: the pointer was made below.
        unsafe { &*poll.cast::<Poll>() }.should_stop()
    }
    cpu.set_threads(threads);
    // SAFETY: the backend computes only here, and each call sets the callback anew.
    unsafe { cpu.set_abort_callback(Some(should_stop), std::ptr::from_ref(poll).cast_mut().cast()) };

    // A backend is called through C, where a mistake aborts the process unless it is recorded.
    let had_error = failure::recorded().0 != ErrorKind::None;
    let was_recoverable = failure::set_recoverable(true);
    let status = scheduler.run();
    scheduler.synchronize();
    failure::set_recoverable(was_recoverable);
    let (kind, message) = failure::recorded();
    if had_error || kind == ErrorKind::None {
        return status;
    }
    // SAFETY: the text lives until it is cleared.
    let error = Error::new(kind, format_args!("{}", unsafe { CStr::from_ptr(message) }.to_string_lossy()));
    failure::clear_recorded();
    Err(error)
}

impl Drop for Engine {
    fn drop(&mut self) {
        let is_small = |allocator: &GraphAllocator| allocator.buffer_size(0).is_ok_and(|bytes| bytes <= KEPT_BYTES);
        if let Some(allocator) = self.allocator.take().filter(is_small) {
            _ = SPARE.try_with(|spare| spare.set(Some(allocator)));
        }
        self.scheduler = None;
        // SAFETY: `new` started these backends, and their scheduler is gone.
        self.backends.drain(..).for_each(|backend| unsafe { backend.free() });
    }
}
