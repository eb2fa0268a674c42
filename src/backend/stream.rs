//! A backend, which is a queue of work on a device, and the events that order one queue after another.

use std::ffi::c_void;
use std::ops::Deref;

use super::handle::status;
use super::vtable::{BackendObject, EventObject, OptimizeParams};
use super::{BufferType, Device, DevicePtr};
use crate::error::Result;
use crate::failure::Status;
use crate::graph::GraphRef;
use crate::tensor::TensorRef;

/// C: ggml_guid_t
pub type BackendGuidPtr = *mut [u8; 16];

/// C: ggml_backend_graph_plan_t
pub type GraphPlanPtr = *mut c_void;

handle!(
    /// A queue of work on a device.
    Backend(BackendObject),
    "backend"
);
named!(Backend);

/// C: ggml_backend_t
pub type BackendPtr = Option<Backend>;

impl Backend {
    pub fn guid(self) -> BackendGuidPtr {
        field!(self.guid)
    }

    /// Whether the backend is of the implementation that `guid` identifies.
    pub fn is(self, guid: &[u8; 16]) -> bool {
        // SAFETY: a backend's identifier outlives it.
        unsafe { self.guid().as_ref() }.is_some_and(|own| own == guid)
    }

    pub fn device_ptr(self) -> DevicePtr {
        field!(self.device)
    }

    pub fn device(self) -> Result<Device> {
        self.device_ptr().ok_or_else(|| error!("the backend {self} has no device"))
    }

    pub fn buffer_type(self) -> Result<BufferType> {
        self.device()?.buffer_type()
    }

    /// Waits for everything in the queue.
    pub fn synchronize(self) {
        optional!(self.synchronize());
    }

    /// Whether reading a tensor can be queued, rather than waited for.
    pub fn queues_reads(self) -> bool {
        field!(self.iface.get_tensor_async).is_some()
    }

    pub fn compute_async(self, graph: GraphRef) -> Result<Status> {
        required!(self.graph_compute(graph)).map(status)
    }

    pub fn compute(self, graph: GraphRef) -> Result<Status> {
        let status = self.compute_async(graph);
        self.synchronize();
        status
    }

    /// Lets the backend reorder `graph`. It adds to `holds` each tensor that must then stay allocated, and the node
    /// until which it must.
    pub fn optimize(self, graph: GraphRef, holds: &mut Vec<(TensorRef, TensorRef)>) {
        unsafe extern "C-unwind" fn add_alloc_dep(holds: *mut c_void, tensor: TensorRef, until: TensorRef) {
            // SAFETY: this is the `user_data` below, which nothing else uses during the call.
            unsafe { &mut *holds.cast::<Vec<(TensorRef, TensorRef)>>() }.push((tensor, until));
        }
        let mut params = OptimizeParams { add_alloc_dep, user_data: std::ptr::from_mut(holds).cast() };
        optional!(self.graph_optimize(graph, &raw mut params));
    }

    pub fn create_plan(self, graph: GraphRef) -> Result<GraphPlanPtr> {
        required!(self.graph_plan_create(graph))
    }

    /// # Safety
    /// `plan` is null or a live plan of this backend.
    pub unsafe fn compute_plan(self, plan: GraphPlanPtr) -> Result<Status> {
        ensure!(!plan.is_null(), "the plan is NULL");
        required!(self.graph_plan_compute(plan)).map(status)
    }

    /// # Safety
    /// `plan` is null or a live plan of this backend, and is not used again.
    pub unsafe fn free_plan(self, plan: GraphPlanPtr) -> Result<()> {
        if plan.is_null() { Ok(()) } else { required!(self.graph_plan_free(plan)) }
    }

    /// Makes `event` stand for the work that is in the queue now.
    pub fn record(self, event: Event) -> Result<()> {
        required!(self.event_record(event))
    }

    /// Makes later work in the queue wait for `event`.
    pub fn wait_for(self, event: Event) -> Result<()> {
        required!(self.event_wait(event))
    }

    /// # Safety
    /// The backend is not used again.
    pub unsafe fn free(self) {
        optional!(self.free());
    }
}

handle!(
    /// A point in a backend's queue.
    Event(EventObject),
    "event"
);

/// C: ggml_backend_event_t
pub type EventPtr = Option<Event>;

impl Event {
    pub fn device(self) -> Device {
        field!(self.device)
    }

    /// Blocks this thread until the event's work is done.
    pub fn synchronize(self) -> Result<()> {
        let device = self.device();
        required!(device.event_synchronize(self))
    }

    /// # Safety
    /// The event is not used again.
    pub unsafe fn free(self) {
        let device = self.device();
        optional!(device.event_free(self));
    }
}

/// An event that is freed when this is dropped.
pub struct OwnedEvent(Event);

impl OwnedEvent {
    /// `None` if the device has no events.
    pub fn new(device: Device) -> Option<Self> {
        optional!(device.event_new()).flatten().map(Self)
    }

    /// Hands the event over to C.
    pub fn release(self) -> Event {
        std::mem::ManuallyDrop::new(self).0
    }
}

impl Deref for OwnedEvent {
    type Target = Event;

    fn deref(&self) -> &Event {
        &self.0
    }
}

impl Drop for OwnedEvent {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        unsafe { self.0.free() }
    }
}
