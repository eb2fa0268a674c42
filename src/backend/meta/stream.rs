//! The meta backend: a backend on each member, driven by plans.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::{CStr, c_char, c_void};
use std::mem::transmute;

use super::device::Group;
use super::plan::{Action, Plan, Room, Sum};
use super::scratch::Scratch;
use super::store::Store;
use super::transfer;
use crate::backend::vtable::{BackendObject, BackendSlots};
use crate::backend::{Backend, BackendPtr, Device, Direction, read_tensor, write_tensor};
use crate::error::Result;
use crate::failure::{RawStatus, Status, or_abort, or_log};
use crate::graph::GraphRef;
use crate::sys::memory::try_filled;
use crate::tensor::{TensorFlag, TensorRef};

static GUID: [u8; 16] =
    [0xf1, 0x0e, 0x34, 0xcf, 0x9c, 0x6f, 0x43, 0xcb, 0x96, 0x92, 0xbe, 0x8e, 0xbb, 0x71, 0x3f, 0xda];

/// Older plans are dropped once those that are kept cover this many nodes.
const CACHED_NODES: usize = 1 << 14;
const CACHED_PLANS: usize = 128;

struct Stream {
    group: &'static Group,
    backends: Vec<Backend>,
    collective: Option<Collective>,
    rooms: RefCell<Vec<Room>>,
    /// By the `uid` of their graphs, the newest last.
    plans: RefCell<VecDeque<(u64, Plan)>>,
}

/// The members' backends, if this is a meta backend.
pub fn member_backends(backend: &Backend) -> Option<&[Backend]> {
    backend.is(&GUID).then(|| &Stream::of(backend).backends[..])
}

impl Stream {
    fn of(backend: &Backend) -> &Self {
        // SAFETY: only meta backends get here, and `meta_init_backend` made their context.
        unsafe { &*backend.context().cast() }
    }

    fn synchronize(&self) {
        self.backends.iter().for_each(|backend| backend.synchronize());
    }

    fn compute(&self, graph: GraphRef) -> Result<Status> {
        let mut plans = self.plans.try_borrow_mut().map_err(|_| error!("the backend is already computing a graph"))?;
        plans.retain(|(uid, _)| *uid != 0);
        let index = match plans.iter().position(|(uid, _)| *uid == graph.uid()) {
            Some(index) => index,
            None => self.add_plan(graph.checked()?, &mut plans)?,
        };
        self.run(&mut plans[index].1)
    }

    /// Returns the new plan's index.
    fn add_plan(&self, graph: GraphRef, plans: &mut VecDeque<(u64, Plan)>) -> Result<usize> {
        let rooms = &mut *self.rooms.borrow_mut();
        let mut plan = Plan::new(self.group, graph, rooms)?;
        if rooms.iter().any(|room| room.gathered.is_short() || room.arrivals.is_short()) {
            self.synchronize();
            plans.clear();
            rooms.iter_mut().try_for_each(|room| room.gathered.grow().and_then(|()| room.arrivals.grow()))?;
            plan = Plan::new(self.group, graph, rooms)?;
        }
        while plans.len() >= CACHED_PLANS || plans.iter().map(|(_, plan)| plan.n_nodes).sum::<usize>() > CACHED_NODES {
            plans.pop_front();
        }
        plans.push_back((graph.uid(), plan));
        Ok(plans.len() - 1)
    }

    fn run(&self, plan: &mut Plan) -> Result<Status> {
        for (node, placement) in &plan.results {
            Store::of(*node).into_iter().for_each(|store| store.record_result(*node, placement));
        }
        for action in &mut plan.actions {
            let mut status = Status::Success;
            match action {
                Action::Compute(stages) => {
                    for (backend, stage) in self.backends.iter().zip(stages) {
                        if status == Status::Success && stage.handle().n_nodes() > 0 {
                            status = backend.compute_async(stage.handle())?;
                        }
                    }
                }
                Action::Gather(source, copies) => {
                    self.synchronize();
                    let mut bytes = try_filled(0, source.nbytes())?;
                    read_tensor(*source, 0, &mut bytes)?;
                    copies.iter().try_for_each(|(_, copy)| write_tensor(copy, 0, &bytes))?;
                }
                Action::Sum(sum) => status = self.sum(sum)?,
            }
            if status != Status::Success {
                return Ok(status);
            }
        }
        Ok(Status::Success)
    }

    fn sum(&self, sum: &Sum) -> Result<Status> {
        let mut shards: Vec<_> = sum.shards.iter().map(|(_, shard)| shard).collect();
        if self.collective.as_ref().is_some_and(|collective| collective.sum(&mut shards)) {
            return Ok(Status::Success);
        }
        let root = self.backends[sum.root];
        sum.arrivals
            .iter()
            .try_for_each(|&(member, term)| root.copy_from(self.backends[member], shards[member], term))?;
        let status = if sum.arrivals.is_empty() { Status::Success } else { root.compute_async(sum.additions)? };
        for (member, &backend) in self.backends.iter().enumerate().filter(|(member, _)| *member != sum.root) {
            if !shards[member].has(TensorFlag::Compute) {
                // The root has not waited for this member, whose earlier nodes may still be using the memory.
                backend.synchronize();
            }
            backend.copy_from(root, shards[sum.root], shards[member])?;
        }
        Ok(status)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.synchronize();
        self.collective = None;
        self.rooms.take();
        // SAFETY: the stream made these backends, and nothing refers to them any more.
        self.backends.iter().for_each(|backend| unsafe { backend.free() });
    }
}

/// A plugin's own way to add up terms, such as NCCL. It counts a shard that was not computed as zero.
struct Collective {
    context: *mut c_void,
    all_reduce: AllReduce,
    release: Release,
}

type Connect = unsafe extern "C-unwind" fn(*mut Backend, usize) -> *mut c_void;
type AllReduce = unsafe extern "C-unwind" fn(*mut c_void, *mut TensorRef) -> bool;
type Release = unsafe extern "C-unwind" fn(*mut c_void);

impl Collective {
    fn connect(members: &[Device], backends: &mut [Backend]) -> Option<Self> {
        let plugin = members[0].registration()?;
        let find = |name: &CStr| Some(plugin.proc_address(name)).filter(|address| !address.is_null());
        let is_shared = members.len() > 1 && members.iter().all(|member| member.registration() == Some(plugin));
        // SAFETY: `ggml-backend.h` fixes the prototypes that go with these names.
        unsafe {
            let connect = transmute::<*mut c_void, Connect>(find(c"ggml_backend_comm_init").filter(|_| is_shared)?);
            let all_reduce = transmute::<*mut c_void, AllReduce>(find(c"ggml_backend_comm_allreduce_tensor")?);
            let release = transmute::<*mut c_void, Release>(find(c"ggml_backend_comm_free")?);
            let context = connect(backends.as_mut_ptr(), backends.len());
            (!context.is_null()).then(|| Self { context, all_reduce, release })
        }
    }

    /// Returns false if the plugin declines.
    fn sum(&self, shards: &mut [TensorRef]) -> bool {
        // SAFETY: there is a shard for each backend that was connected.
        unsafe { (self.all_reduce)(self.context, shards.as_mut_ptr()) }
    }
}

impl Drop for Collective {
    fn drop(&mut self) {
        // SAFETY: the context came from the same plugin.
        unsafe { (self.release)(self.context) }
    }
}

pub(super) unsafe extern "C-unwind" fn meta_init_backend(device: Device, params: *const c_char) -> BackendPtr {
    or_log(|| {
        // SAFETY: the parameters are null or a string.
        let (group, params) = (Group::of(device), (!params.is_null()).then(|| unsafe { CStr::from_ptr(params) }));
        let rooms = group.types.iter().map(|&buft| Room { gathered: Scratch::new(buft), arrivals: Scratch::new(buft) });
        let rooms = RefCell::new(rooms.collect());
        let mut stream = Stream { group, backends: Vec::new(), collective: None, rooms, plans: RefCell::default() };
        for member in &group.members {
            stream
                .backends
                .push(member.init(params)?.ok_or_else(|| error!(Unsupported: "{member} failed to start a backend"))?);
        }
        stream.collective = Collective::connect(&group.members, &mut stream.backends);
        let iface = BackendSlots {
            get_name: Some(name),
            free: Some(free),
            set_tensor_async: Some(meta_set_tensor_async),
            get_tensor_async: Some(meta_get_tensor_async),
            synchronize: Some(synchronize),
            graph_compute: Some(meta_graph_compute),
            ..Default::default()
        };
        let (guid, context) = ((&raw const GUID).cast_mut(), Box::into_raw(Box::new(stream)).cast());
        // SAFETY: the context is what the slots expect.
        Ok(Some(unsafe { Backend::new(BackendObject { guid, iface, device: Some(device), context }) }))
    })
}

extern "C-unwind" fn name(backend: Backend) -> *const c_char {
    Stream::of(&backend).group.name.as_ptr()
}

unsafe extern "C-unwind" fn free(backend: Backend) {
    // SAFETY: `meta_init_backend` made both, and a backend is freed once.
    unsafe {
        drop(Box::from_raw(backend.context().cast::<Stream>()));
        backend.deallocate();
    }
}

unsafe extern "C-unwind" fn meta_set_tensor_async(
    backend: Backend,
    tensor: TensorRef,
    data: *mut c_void,
    offset: usize,
    size: usize,
) {
    // SAFETY: the slot's contract.
    or_abort(|| unsafe {
        transfer::bytes(Direction::Set, tensor, data, offset..offset + size, member_backends(&backend))
    })
}

unsafe extern "C-unwind" fn meta_get_tensor_async(
    backend: Backend,
    tensor: TensorRef,
    data: *mut c_void,
    offset: usize,
    size: usize,
) {
    // SAFETY: the slot's contract.
    or_abort(|| unsafe {
        transfer::bytes(Direction::Get, tensor, data, offset..offset + size, member_backends(&backend))
    })
}

extern "C-unwind" fn synchronize(backend: Backend) {
    Stream::of(&backend).synchronize();
}

extern "C-unwind" fn meta_graph_compute(backend: Backend, graph: GraphRef) -> RawStatus {
    or_log(|| Stream::of(&backend).compute(graph)).into()
}
