//! The meta device and its buffer type, which answer for all the members.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::{self, null};
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};

use super::placement::Placement;
use super::shards::Shards;
use super::{MAX_MEMBERS, SplitAxis, SplitCallback, store, stream};
use crate::backend::vtable::{BufferTypeObject, BufferTypeSlots, DeviceObject, DeviceSlots};
use crate::backend::{BufferType, BufferTypePtr, Device, DeviceCaps, DeviceProps, DeviceType, RawDeviceType};
use crate::error::Result;
use crate::log::c_text;
use crate::tensor::TensorRef;

/// The context of both the device and its buffer type. Like every device, it is never freed.
pub struct Group {
    pub members: Vec<Device>,
    pub types: Vec<BufferType>,
    pub name: CString,
    description: CString,
    type_name: CString,
    callback: SplitCallback,
    userdata: usize,
    buft: OnceLock<BufferType>,
}

/// A static, so that `alloc_buffer` has one address, by which these types are known.
static TYPE_SLOTS: LazyLock<BufferTypeSlots> = LazyLock::new(|| BufferTypeSlots {
    get_name: Some(type_name),
    alloc_buffer: Some(store::meta_alloc_buffer),
    alloc_buffer_n: Some(store::meta_alloc_tensors),
    get_alignment: Some(alignment),
    get_max_size: Some(max_size),
    get_alloc_size: Some(alloc_size),
    ..Default::default()
});

pub fn is_meta_type(buft: BufferType) -> bool {
    field!(buft.iface.alloc_buffer).zip(TYPE_SLOTS.alloc_buffer).is_some_and(|(its, ours)| ptr::fn_addr_eq(its, ours))
}

/// The device for these arguments; the same one each time.
///
/// # Safety
/// `callback` accepts `userdata` whenever tensors are allocated on the device.
pub unsafe fn meta_device(members: Vec<Device>, callback: SplitCallback, userdata: *mut c_void) -> Result<Device> {
    static MADE: Mutex<Vec<Device>> = Mutex::new(Vec::new());
    ensure!(
        (1..=MAX_MEMBERS).contains(&members.len()),
        "a meta device has 1 to {MAX_MEMBERS} devices, not {}",
        members.len()
    );
    ensure!(callback.is_some(), "the callback is NULL");
    let types: Vec<_> = members.iter().map(|member| member.buffer_type()).collect::<Result<_>>()?;
    let group = Group {
        name: joined(members.iter().map(|member| member.name())),
        description: joined(members.iter().map(|member| member.description())),
        type_name: joined(types.iter().map(|member| member.name())),
        members,
        types,
        callback,
        userdata: userdata.expose_provenance(),
        buft: OnceLock::new(),
    };
    let mut made = MADE.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(&device) = made.iter().find(|&&device| Group::of(device).identity() == group.identity()) {
        return Ok(device);
    }
    let iface = DeviceSlots {
        get_name: Some(name),
        get_description: Some(description),
        get_memory: Some(memory),
        get_type: Some(kind),
        get_props: Some(props),
        init_backend: Some(stream::meta_init_backend),
        get_buffer_type: Some(buffer_type),
        get_host_buffer_type: Some(host_buffer_type),
        supports_op: Some(supports_op),
        supports_buft: Some(supports_buft),
        ..Default::default()
    };
    // SAFETY: the context is what the slots expect.
    let device =
        unsafe { Device::new(DeviceObject { iface, reg: None, context: Box::into_raw(Box::new(group)).cast() }) };
    made.push(device);
    Ok(device)
}

fn joined<'a>(names: impl Iterator<Item = &'a CStr>) -> CString {
    c_text(format!("Meta({})", names.map(CStr::to_string_lossy).collect::<Vec<_>>().join(",")))
}

impl Group {
    /// Only for a meta device.
    pub(super) fn of(device: Device) -> &'static Self {
        // SAFETY: `meta_device` made the context.
        unsafe { &*device.context().cast() }
    }

    /// Only for a meta buffer type.
    pub(super) fn of_type(buft: BufferType) -> &'static Self {
        // SAFETY: it shares its device's context.
        unsafe { &*buft.context().cast() }
    }

    fn identity(&self) -> (&[Device], Option<usize>, usize) {
        (&self.members, self.callback.map(|callback| callback as usize), self.userdata)
    }

    /// Asks the client how to spread `tensor`, and makes shards to match.
    pub fn request(&self, tensor: TensorRef) -> Result<Shards> {
        let Some(callback) = self.callback.filter(|_| !tensor.is_empty()) else {
            return Shards::unplaced(tensor, Placement::Mirrored, self.members.len());
        };
        // SAFETY: promised to `meta_device`.
        let state = unsafe { callback(tensor.into(), ptr::with_exposed_provenance_mut(self.userdata)) };
        let placement = state.placement(tensor.layout(), self.members.len());
        let placement = placement.map_err(|error| error.context(format_args!("the split state of {tensor}")))?;
        let mut shards = Shards::unplaced(tensor, placement, self.members.len())?;
        shards.splits_rows = state.axis == SplitAxis::Axis0.into();
        Ok(shards)
    }

    fn memory(&self) -> (usize, usize) {
        let add =
            |sum: (usize, usize), more: (usize, usize)| (sum.0.saturating_add(more.0), sum.1.saturating_add(more.1));
        self.members.iter().map(|member| member.memory()).fold((0, 0), add)
    }
}

extern "C-unwind" fn name(device: Device) -> *const c_char {
    Group::of(device).name.as_ptr()
}

extern "C-unwind" fn description(device: Device) -> *const c_char {
    Group::of(device).description.as_ptr()
}

unsafe extern "C-unwind" fn memory(device: Device, free: *mut usize, total: *mut usize) {
    // SAFETY: the slot's contract.
    unsafe { (*free, *total) = Group::of(device).memory() }
}

extern "C-unwind" fn kind(_: Device) -> RawDeviceType {
    DeviceType::Meta.into()
}

unsafe extern "C-unwind" fn props(device: Device, props: *mut DeviceProps) {
    let group = Group::of(device);
    let all = |has: fn(DeviceCaps) -> bool| {
        group.members.iter().all(|member| member.props().is_ok_and(|props| has(props.caps)))
    };
    let caps = DeviceCaps {
        r#async: all(|caps| caps.r#async),
        mmap_support: all(|caps| caps.mmap_support),
        ..Default::default()
    };
    let ((memory_free, memory_total), name, description) = (group.memory(), name(device), description(device));
    // SAFETY: the slot's contract.
    unsafe {
        props.write(DeviceProps {
            name,
            description,
            memory_free,
            memory_total,
            r#type: kind(device),
            device_id: null(),
            caps,
        })
    }
}

extern "C-unwind" fn buffer_type(device: Device) -> BufferTypePtr {
    let object = BufferTypeObject { iface: *TYPE_SLOTS, device: Some(device), context: device.context() };
    // SAFETY: the context is what the slots expect.
    Some(*Group::of(device).buft.get_or_init(|| unsafe { BufferType::new(object) }))
}

extern "C-unwind" fn host_buffer_type(device: Device) -> BufferTypePtr {
    let members = &Group::of(device).members;
    members[0].host_buffer_type().filter(|&first| members.iter().all(|member| member.host_buffer_type() == Some(first)))
}

extern "C-unwind" fn supports_op(device: Device, node: TensorRef) -> bool {
    Group::of(device).members.iter().all(|member| member.supports_op(node))
}

extern "C-unwind" fn supports_buft(device: Device, buft: BufferType) -> bool {
    is_meta_type(buft) && Group::of_type(buft).members == Group::of(device).members
}

extern "C-unwind" fn type_name(buft: BufferType) -> *const c_char {
    Group::of_type(buft).type_name.as_ptr()
}

extern "C-unwind" fn alignment(buft: BufferType) -> usize {
    Group::of_type(buft).types.iter().map(|member| member.alignment()).max().unwrap_or(1)
}

extern "C-unwind" fn max_size(buft: BufferType) -> usize {
    Group::of_type(buft).types.iter().map(|member| member.max_size()).min().unwrap_or(usize::MAX)
}

extern "C-unwind" fn alloc_size(buft: BufferType, tensor: TensorRef) -> usize {
    Group::of_type(buft).types.iter().map(|member| member.alloc_size(tensor)).max().unwrap_or(0)
}
