//! Devices for tests. An accelerator has memory of its own and does nothing until it is waited for, so a missing copy or
//! wait gives a wrong result. They compute three ops on vectors of integers, with no help from the kernels.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::{c_char, c_void};

use super::vtable::*;
use super::*;
use crate::dtype::Type;
use crate::failure::{RawStatus, Status};
use crate::graph::GraphRef;
use crate::tensor::{Context, Op, TensorFlag, TensorRef};

#[derive(Default)]
pub struct Mock {
    is_cpu: bool,
    pub max_size: Cell<Option<usize>>,
    /// How many more buffers can be allocated.
    pub allowance: Cell<Option<usize>>,
    pub downloads: Cell<usize>,
    handles: Cell<Option<(Backend, BufferType)>>,
    queue: RefCell<VecDeque<Box<dyn FnOnce()>>>,
    /// How much work has left the queue.
    done: Cell<usize>,
}

impl Mock {
    /// Works at once, in host memory, and has every op.
    pub fn cpu() -> &'static Self {
        Self::start(true)
    }

    /// Lacks `Op::Sqr`.
    pub fn accelerator() -> &'static Self {
        Self::start(false)
    }

    fn start(is_cpu: bool) -> &'static Self {
        let mock = &*Box::leak(Box::new(Self { is_cpu, ..Self::default() }));
        let context = std::ptr::from_ref(mock).cast_mut().cast();
        let device_slots = DeviceSlots {
            get_name: Some(name),
            get_type: Some(get_type),
            get_buffer_type: Some(get_buffer_type),
            supports_op: Some(supports_op),
            supports_buft: Some(supports_buft),
            offload_op: Some(supports_op),
            event_new: (!is_cpu).then_some(event_new),
            event_free: Some(event_free),
            event_synchronize: Some(await_event),
            ..Default::default()
        };
        let type_slots = BufferTypeSlots {
            get_name: Some(name),
            alloc_buffer: Some(alloc_buffer),
            get_alignment: Some(get_alignment),
            get_max_size: Some(get_max_size),
            ..Default::default()
        };
        let backend_slots = BackendSlots {
            get_name: Some(name),
            get_tensor_async: (!is_cpu).then_some(get_tensor_async),
            synchronize: Some(synchronize),
            graph_compute: Some(graph_compute),
            event_record: Some(event_record),
            event_wait: Some(await_event),
            ..Default::default()
        };
        // SAFETY: every slot takes the context for a `Mock`, which is never freed.
        unsafe {
            let device = Some(Device::new(DeviceObject { iface: device_slots, reg: None, context }));
            let own = BufferType::new(BufferTypeObject { iface: type_slots, device, context });
            let backend =
                Backend::new(BackendObject { guid: std::ptr::null_mut(), iface: backend_slots, device, context });
            mock.handles.set(Some((backend, if is_cpu { host::buffer_type() } else { own })));
        }
        mock
    }

    pub fn backend(&self) -> Backend {
        self.handles.get().unwrap().0
    }

    pub fn buffer_type(&self) -> BufferType {
        self.handles.get().unwrap().1
    }

    fn submit(&self, work: impl FnOnce() + 'static) {
        if self.is_cpu { work() } else { self.queue.borrow_mut().push_back(Box::new(work)) }
    }

    fn work_until(&self, position: usize) {
        while self.done.get() < position {
            let Some(work) = self.queue.borrow_mut().pop_front() else { return };
            self.done.update(|done| done + 1);
            work();
        }
    }
}

fn mock(context: *mut c_void) -> &'static Mock {
    // SAFETY: `start` made every context but those of events.
    unsafe { &*context.cast() }
}

fn position(event: Event) -> &'static Cell<usize> {
    // SAFETY: `event_new` made the context.
    unsafe { &*event.context().cast() }
}

extern "C-unwind" fn name<H>(_: H) -> *const c_char {
    c"Mock".as_ptr()
}

extern "C-unwind" fn get_type(device: Device) -> RawDeviceType {
    if mock(device.context()).is_cpu { DeviceType::Cpu } else { DeviceType::Gpu }.into()
}

extern "C-unwind" fn get_buffer_type(device: Device) -> BufferTypePtr {
    Some(mock(device.context()).buffer_type())
}

extern "C-unwind" fn supports_op(device: Device, node: TensorRef) -> bool {
    mock(device.context()).is_cpu || node.op() != Op::Sqr
}

extern "C-unwind" fn supports_buft(device: Device, buft: BufferType) -> bool {
    buft == mock(device.context()).buffer_type()
}

extern "C-unwind" fn event_new(device: Device) -> EventPtr {
    // SAFETY: the context is what `position` expects.
    Some(unsafe { Event::new(EventObject { device, context: Box::into_raw(Box::new(Cell::new(0usize))).cast() }) })
}

unsafe extern "C-unwind" fn event_free(_: Device, event: Event) {
    // SAFETY: `event_new` made both.
    unsafe { (drop(Box::from_raw(event.context().cast::<Cell<usize>>())), event.deallocate()) };
}

extern "C-unwind" fn event_record(backend: Backend, event: Event) {
    let mock = mock(backend.context());
    position(event).set(mock.done.get() + mock.queue.borrow().len());
}

extern "C-unwind" fn await_event<H>(_: H, event: Event) {
    mock(event.device().context()).work_until(position(event).get());
}

extern "C-unwind" fn synchronize(backend: Backend) {
    mock(backend.context()).work_until(usize::MAX);
}

extern "C-unwind" fn alloc_buffer(buft: BufferType, size: usize) -> BufferPtr {
    let allowance = &mock(buft.context()).allowance;
    if let Some(left) = allowance.get() {
        allowance.set(Some(left.checked_sub(1)?));
    }
    // SAFETY: these are the plain slots.
    unsafe { host::allocate(buft, host::slots(), size) }.ok()
}

extern "C-unwind" fn get_alignment(_: BufferType) -> usize {
    16
}

extern "C-unwind" fn get_max_size(buft: BufferType) -> usize {
    mock(buft.context()).max_size.get().unwrap_or(usize::MAX)
}

unsafe extern "C-unwind" fn get_tensor_async(
    backend: Backend,
    tensor: TensorRef,
    data: *mut c_void,
    offset: usize,
    size: usize,
) {
    let (mock, source) = (mock(backend.context()), tensor.data().wrapping_add(offset));
    mock.downloads.update(|count| count + 1);
    // SAFETY: the slot's contract.
    mock.submit(move || unsafe { source.copy_to(data.cast(), size) });
}

extern "C-unwind" fn graph_compute(backend: Backend, graph: GraphRef) -> RawStatus {
    let mock = mock(backend.context());
    for node in graph.nodes().filter(|node| !node.op().is_empty()) {
        let address = |tensor: TensorRef| {
            assert_eq!(Buffer::of(tensor).unwrap().buffer_type(), mock.buffer_type(), "{tensor} is out of reach");
            tensor.data().cast::<u32>()
        };
        assert!(supports_op(backend.device().unwrap(), node));
        let (op, len, target) = (node.op(), node.elements(), address(node));
        let sources = [node.src(0), node.src(1).or(node.src(0))].map(|source| address(source.unwrap()));
        // SAFETY: all three have `len` elements. They are read as they are written, so that an overlap shows.
        mock.submit(move || unsafe {
            (0..len).for_each(|i| target.add(i).write(element(op, i, len, |source, at| sources[source].add(at).read())))
        });
    }
    Status::Success.into()
}

/// Element `i` of an op's result. `Op::Roll` cannot be computed in place.
fn element(op: Op, i: usize, len: usize, read: impl Fn(usize, usize) -> u32) -> u32 {
    match op {
        Op::Add => read(0, i).wrapping_add(read(1, i).wrapping_mul(3)),
        Op::Sqr => read(0, i).wrapping_mul(read(0, i)) ^ 5,
        _ => read(0, (i + 1) % len) ^ read(1, len - 1 - i).rotate_left(7),
    }
}

pub fn values(tensor: TensorRef) -> Vec<u32> {
    let mut values = vec![0; tensor.elements()];
    read_tensor(tensor, 0, bytemuck::cast_slice_mut(&mut values)).unwrap();
    values
}

/// A graph under construction, and the value that each of its tensors should get.
pub struct Program {
    pub ctx: Context,
    pub graph: GraphRef,
    len: usize,
    expected: TensorMap<Vec<u32>>,
    pub leafs: Vec<TensorRef>,
    pub outputs: Vec<TensorRef>,
}

impl Program {
    /// Its tensors have `len` elements.
    pub fn new(len: usize, max_nodes: usize) -> Self {
        let ctx = Context::growing(true).unwrap();
        let graph = GraphRef::new(&ctx, max_nodes, false).unwrap();
        Self { ctx, graph, len, expected: TensorMap::default(), leafs: Vec::new(), outputs: Vec::new() }
    }

    /// Three inputs and `ops` steps, among them views and ops in place.
    pub fn random(seed: u64, len: usize, ops: usize) -> Self {
        let (mut rng, mut program) = (fastrand::Rng::with_seed(seed), Self::new(len, 2 * ops + 8));
        let mut known: Vec<_> = (0..3).map(|_| program.input(rng.u32(..))).collect();
        for _ in 0..ops {
            let [a, b] = [4, known.len()].map(|reach| known[known.len() - 1 - rng.usize(..reach.min(known.len()))]);
            let next = match rng.u8(..8) {
                0 => program.view(a),
                1 => program.op(Op::Sqr, &[a]),
                2 => {
                    let fresh = program.op(Op::Roll, &[a, b]);
                    program.add_in_place(fresh, b)
                }
                3..6 => program.op(Op::Add, &[a, b]),
                _ => program.op(Op::Roll, &[a, b]),
            };
            known.push(next);
            if rng.u8(..8) == 0 {
                program.output(next);
            }
        }
        program.output(known[known.len() - 1]);
        program
    }

    fn tensor(&self) -> TensorRef {
        self.ctx.new_tensor(Type::I32, [self.len, 1, 1, 1]).unwrap()
    }

    pub fn leaf(&mut self, seed: u32) -> TensorRef {
        let leaf = self.tensor();
        self.expected.insert(leaf, (0..self.len as u32).map(|i| seed.wrapping_mul(2 * i + 1)).collect());
        self.leafs.push(leaf);
        leaf
    }

    pub fn input(&mut self, seed: u32) -> TensorRef {
        let input = self.leaf(seed);
        input.mark(TensorFlag::Input);
        self.graph.expand(input, true).unwrap();
        input
    }

    pub fn op(&mut self, op: Op, sources: &[TensorRef]) -> TensorRef {
        self.define(self.tensor(), op, sources)
    }

    pub fn add_in_place(&mut self, a: TensorRef, b: TensorRef) -> TensorRef {
        self.define(self.ctx.view_of(a).unwrap(), Op::Add, &[a, b])
    }

    pub fn view(&mut self, a: TensorRef) -> TensorRef {
        self.define(self.ctx.view_of(a).unwrap(), Op::Reshape, &[a])
    }

    fn define(&mut self, node: TensorRef, op: Op, sources: &[TensorRef]) -> TensorRef {
        node.set_op(op);
        sources.iter().enumerate().for_each(|(index, &source)| node.set_src(index, Some(source)));
        let read = |source: usize, at: usize| self.expected[&sources[source]][at];
        let result = (0..self.len).map(|i| if op.is_empty() { read(0, i) } else { element(op, i, self.len, read) });
        self.expected.insert(node, result.collect());
        self.graph.expand(node, true).unwrap();
        node
    }

    pub fn output(&mut self, tensor: TensorRef) {
        tensor.mark(TensorFlag::Output);
        self.outputs.push(tensor);
    }

    pub fn fill_leafs(&self) {
        self.leafs.iter().for_each(|leaf| write_tensor(*leaf, 0, bytemuck::cast_slice(&self.expected[leaf])).unwrap());
    }

    pub fn is_right(&self, tensor: TensorRef) -> bool {
        values(tensor) == self.expected[&tensor]
    }

    pub fn outputs_are_right(&self) -> bool {
        self.outputs.iter().all(|&output| self.is_right(output))
    }
}
