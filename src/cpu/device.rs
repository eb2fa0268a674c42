//! The CPU as a device, and the registration that lists it.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use super::features::features;
use super::{AbortCallback, CpuBackend, supports};
use crate::backend::vtable::{DeviceObject, DeviceSlots, RegistrationObject, RegistrationSlots};
use crate::backend::{
    API_VERSION, BackendFeature, BackendPtr, BufferPtr, BufferType, BufferTypePtr, Device, DeviceCaps, DeviceProps,
    DevicePtr, DeviceType, RawDeviceType, Registration, RegistrationPtr, Required, host,
};
use crate::failure::or_abort;
use crate::kernel::team::{PoolParams, PoolPtr};
use crate::log::c_text;
use crate::sys::machine;
use crate::sys::threads::{self, RawNumaStrategy};
use crate::tensor::TensorRef;

/// The buffer types that the CPU computes from besides host memory, the most preferred first.
fn extra_buffer_types() -> Vec<BufferType> {
    vec![super::repack::buffer_type()]
}

/// [`extra_buffer_types`] for C, with a null at the end.
static EXTRA_BUFFER_TYPES: LazyLock<Vec<BufferTypePtr>> =
    LazyLock::new(|| extra_buffer_types().into_iter().map(Some).chain([None]).collect());

pub fn registration() -> Registration {
    static REGISTRATION: LazyLock<Registration> = LazyLock::new(|| {
        let iface = RegistrationSlots {
            get_name: Some(get_name),
            get_device_count: Some(get_device_count),
            get_device: Some(get_device),
            get_proc_address: Some(get_proc_address),
        };
        // SAFETY: the slots use no context.
        unsafe { Registration::new(RegistrationObject { api_version: API_VERSION, iface, context: null_mut() }) }
    });
    *REGISTRATION
}

pub fn device() -> Device {
    static DEVICE: LazyLock<Device> = LazyLock::new(|| {
        let iface = DeviceSlots {
            get_name: Some(get_name),
            get_description: Some(get_description),
            get_memory: Some(get_memory),
            get_type: Some(get_type),
            get_props: Some(get_props),
            init_backend: Some(init_backend),
            get_buffer_type: Some(get_buffer_type),
            buffer_from_host_ptr: Some(buffer_from_host_ptr),
            supports_op: Some(supports_op),
            supports_buft: Some(supports_buft),
            ..Default::default()
        };
        // SAFETY: the slots use no context.
        unsafe { Device::new(DeviceObject { iface, reg: Some(registration()), context: null_mut() }) }
    });
    *DEVICE
}

extern "C-unwind" fn get_name<H>(_: H) -> *const c_char {
    c"CPU".as_ptr()
}

extern "C-unwind" fn get_description(_: Device) -> *const c_char {
    static NAME: LazyLock<CString> =
        LazyLock::new(|| c_text(machine::processor_name().unwrap_or_else(|| "CPU".into())));
    NAME.as_ptr()
}

/// All memory counts as free: the system gives up its caches, and mapped weights are paged.
unsafe extern "C-unwind" fn get_memory(_: Device, free: *mut usize, total: *mut usize) {
    // SAFETY: the slot's contract.
    [free, total].into_iter().for_each(|bytes| unsafe { bytes.write(machine::physical_memory()) });
}

extern "C-unwind" fn get_type(_: Device) -> RawDeviceType {
    DeviceType::Cpu.into()
}

unsafe extern "C-unwind" fn get_props(device: Device, props: *mut DeviceProps) {
    let (memory_free, memory_total) = device.memory();
    let described = DeviceProps {
        name: get_name(device),
        description: get_description(device),
        memory_free,
        memory_total,
        r#type: get_type(device),
        device_id: null(),
        caps: DeviceCaps { buffer_from_host_ptr: true, mmap_support: true, ..Default::default() },
    };
    // SAFETY: the slot's contract.
    unsafe { props.write(described) }
}

extern "C-unwind" fn init_backend(_: Device, _params: *const c_char) -> BackendPtr {
    Some(CpuBackend::create().backend())
}

extern "C-unwind" fn get_buffer_type(_: Device) -> BufferTypePtr {
    Some(host::buffer_type())
}

unsafe extern "C-unwind" fn buffer_from_host_ptr(_: Device, memory: *mut c_void, size: usize, _: usize) -> BufferPtr {
    // SAFETY: the slot's contract.
    or_abort(|| Ok(Some(unsafe { host::mapped(memory, size) }?.release())))
}

extern "C-unwind" fn supports_op(_: Device, node: TensorRef) -> bool {
    supports(node) && (node.op().is_empty() || super::repack::suits(node))
}

extern "C-unwind" fn supports_buft(_: Device, buft: BufferType) -> bool {
    buft.is_host() || EXTRA_BUFFER_TYPES.contains(&Some(buft))
}

extern "C-unwind" fn get_device_count(_: Registration) -> usize {
    1
}

extern "C-unwind" fn get_device(_: Registration, index: usize) -> DevicePtr {
    (index == 0).then(device)
}

unsafe extern "C-unwind" fn get_proc_address(_: Registration, name: *const c_char) -> *mut c_void {
    // SAFETY: the slot's contract.
    match unsafe { CStr::from_ptr(name) }.to_bytes() {
        b"ggml_backend_set_n_threads" => set_n_threads as _,
        b"ggml_backend_set_abort_callback" => set_abort_callback as _,
        b"ggml_backend_cpu_set_use_ref" => set_use_ref as _,
        b"ggml_backend_cpu_set_threadpool" => set_threadpool as _,
        b"ggml_backend_dev_get_extra_bufts" => get_extra_bufts as _,
        b"ggml_backend_get_features" => get_features as _,
        b"ggml_backend_cpu_numa_init" => numa_init as _,
        b"ggml_backend_cpu_is_numa" => is_numa as _,
        b"ggml_threadpool_new" => threadpool_new as _,
        b"ggml_threadpool_free" => threadpool_free as _,
        // For the guest backend alone.
        b"ggml_rs_set_peer" => super::watch::set_peer as _,
        _ => null_mut(),
    }
}

extern "C-unwind" fn set_n_threads(backend: BackendPtr, threads: c_int) {
    or_abort(|| CpuBackend::of(backend.get()?).map(|cpu| cpu.set_threads(threads)))
}

unsafe extern "C-unwind" fn set_abort_callback(backend: BackendPtr, callback: AbortCallback, data: *mut c_void) {
    // SAFETY: the caller supplies a callback and its data.
    or_abort(|| CpuBackend::of(backend.get()?).map(|cpu| unsafe { cpu.set_abort_callback(callback, data) }))
}

extern "C-unwind" fn set_use_ref(backend: BackendPtr, reference: bool) {
    or_abort(|| CpuBackend::of(backend.get()?).map(|cpu| cpu.set_reference(reference)))
}

extern "C-unwind" fn set_threadpool(backend: BackendPtr, pool: PoolPtr) {
    or_abort(|| CpuBackend::of(backend.get()?).map(|cpu| cpu.set_pool(pool)))
}

extern "C-unwind" fn get_extra_bufts(_: DevicePtr) -> *const BufferTypePtr {
    EXTRA_BUFFER_TYPES.as_ptr()
}

extern "C-unwind" fn get_features(_: RegistrationPtr) -> *const BackendFeature {
    features().as_ptr()
}

extern "C-unwind" fn numa_init(strategy: RawNumaStrategy) {
    or_abort(|| strategy.get().map(threads::init_numa))
}

extern "C-unwind" fn is_numa() -> bool {
    threads::is_numa()
}

extern "C-unwind" fn threadpool_new(params: Option<&PoolParams>) -> PoolPtr {
    or_abort(|| PoolPtr::new(params))
}

unsafe extern "C-unwind" fn threadpool_free(pool: PoolPtr) {
    // SAFETY: the caller is done with the pool.
    unsafe { pool.free() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_registration_answers_what_clients_ask_for() {
        let names = [
            c"ggml_backend_set_n_threads",
            c"ggml_backend_set_abort_callback",
            c"ggml_backend_dev_get_extra_bufts",
            c"ggml_backend_get_features",
            c"ggml_backend_cpu_numa_init",
            c"ggml_backend_cpu_is_numa",
            c"ggml_backend_cpu_set_use_ref",
            c"ggml_backend_cpu_set_threadpool",
            c"ggml_threadpool_new",
            c"ggml_threadpool_free",
        ];
        assert!(names.iter().all(|name| !registration().proc_address(name).is_null()));
        assert!(registration().proc_address(c"ggml_backend_split_buffer_type").is_null());
        assert!(features().last().unwrap().name.is_null() && EXTRA_BUFFER_TYPES.last() == Some(&None));
    }
}
