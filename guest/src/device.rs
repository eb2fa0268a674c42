//! Our registration and device: copies of the host's own for the CPU, with a few slots replaced.

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;

use crate::abi::{Object, PoolParams, Tensor, USAGE_WEIGHTS, Words, copy_words};
use crate::backend::Backend;
use crate::host::Host;
use crate::host::slots::{device, registration};
use crate::mirror::{Arena, Mirror, Place};
use crate::report::Announcement;
use crate::trial::{Trial, Way};
use crate::{pools, repack};

/// What we are to one host. It lives as long as the process.
pub struct Guest {
    pub host: Host,
    pub announcement: Announcement,
    registration: Face,
    device: Face,
    repack_type: Face,
    /// The repacking type, and a null.
    extra_buffer_types: [Object; 2],
    pool_functions: PoolFunctions,
}

/// An object that the host sees, with a way back to its guest.
#[repr(C)]
pub struct Face {
    words: Words,
    guest: *const Guest,
}

// SAFETY: nothing changes a face once it is made.
unsafe impl Sync for Face {}

impl Face {
    fn object(&self) -> Object {
        std::ptr::from_ref(self).addr()
    }

    pub fn guest(&self) -> &'static Guest {
        // SAFETY: a face is a part of its guest, which is never freed.
        unsafe { &*self.guest }
    }
}

/// The functions that a host hands out without an argument that leads to it. Each guest needs its own copies.
#[derive(Clone, Copy)]
struct PoolFunctions {
    create: extern "C" fn(&PoolParams) -> Object,
    free: unsafe extern "C" fn(Object),
    init_numa: extern "C" fn(c_int),
}

static GUESTS: [OnceLock<&'static Guest>; 8] = [const { OnceLock::new() }; _];

impl PoolFunctions {
    const ALL: [Self; GUESTS.len()] = {
        macro_rules! for_guests {
            ($($index:literal)*) => { [$(Self::of::<$index>()),*] };
        }
        for_guests!(0 1 2 3 4 5 6 7)
    };

    const fn of<const GUEST: usize>() -> Self {
        extern "C" fn create<const GUEST: usize>(params: &PoolParams) -> Object {
            pools::create(&GUESTS[GUEST].wait().host, params)
        }
        unsafe extern "C" fn free<const GUEST: usize>(pool: Object) {
            // SAFETY: the caller is done with the pool.
            unsafe { pools::free(&GUESTS[GUEST].wait().host, pool) }
        }
        extern "C" fn init_numa<const GUEST: usize>(strategy: c_int) {
            let host = &GUESTS[GUEST].wait().host;
            // SAFETY: that is the function's signature, and the strategies have kept their numbers.
            unsafe {
                host.cpu_function::<extern "C" fn(c_int)>(c"ggml_backend_cpu_numa_init").inspect(|init| init(strategy));
                (host.core.numa_init)(strategy);
            }
        }
        Self { create: create::<GUEST>, free: free::<GUEST>, init_numa: init_numa::<GUEST> }
    }
}

impl Guest {
    /// `index` counts the guests that the process has already.
    pub fn new(host: Host, name: &str, index: usize) -> Result<&'static Self, String> {
        let too_many = || format!("the process has more than {} copies of ggml", GUESTS.len());
        let pool_functions = *PoolFunctions::ALL.get(index).ok_or_else(too_many)?;
        let guest = Box::leak(Box::<Self>::new_uninit());
        let face = |words| Face { words, guest: guest.as_ptr() };
        // SAFETY: recognising the host has confirmed these sizes.
        let (registration, device) = unsafe {
            (copy_words(host.cpu_registration, registration::WORDS), copy_words(host.cpu_device, device::WORDS))
        };
        let (registration, device, repack_type) = (face(registration), face(device), face([0; _]));
        let message = format!("version {} is the CPU backend of {name}", host.core.version());
        let announcement = Announcement::new("serves", message);
        let guest = guest.write(Self {
            host,
            announcement,
            registration,
            device,
            repack_type,
            extra_buffer_types: [0; 2],
            pool_functions,
        });

        guest.registration.words[registration::GET_DEVICE] = get_device as *const () as usize;
        guest.registration.words[registration::GET_PROC_ADDRESS] = get_proc_address as *const () as usize;
        guest.device.words[device::INIT_BACKEND] = init_backend as *const () as usize;
        guest.device.words[device::SUPPORTS_OP] = supports_op as *const () as usize;
        guest.device.words[device::SUPPORTS_BUFFER_TYPE] = supports_buffer_type as *const () as usize;
        guest.device.words[device::REGISTRATION] = guest.registration();
        guest.repack_type.words = repack::buffer_type(&guest.host.layout, guest.device());
        guest.extra_buffer_types[0] = guest.repack_type();
        Ok(GUESTS[index].get_or_init(|| guest))
    }

    pub fn registration(&self) -> Object {
        self.registration.object()
    }

    pub fn device(&self) -> Object {
        self.device.object()
    }

    pub fn repack_type(&self) -> Object {
        self.repack_type.object()
    }

    /// Whether `buffer`, the field of a live tensor, is of our repacking type.
    pub fn repacks(&self, buffer: Object) -> bool {
        // SAFETY: a live tensor's buffer is null or live.
        buffer != 0 && unsafe { (self.host.backend_buffer_get_type)(buffer) } == self.repack_type()
    }
}

extern "C" fn get_device(registration: &Face, index: usize) -> Object {
    if index == 0 { registration.guest().device() } else { 0 }
}

unsafe extern "C" fn get_proc_address(registration: &Face, name: *const c_char) -> usize {
    extern "C" fn get_extra_buffer_types(device: &Face) -> &'static [Object; 2] {
        &device.guest().extra_buffer_types
    }
    extern "C" fn get_features(registration: &Face) -> usize {
        registration.guest().host.core.features
    }
    let Guest { host, pool_functions, .. } = registration.guest();
    // SAFETY: the host passed this name.
    let of_host = || unsafe { (host.backend_reg_get_proc_address)(host.cpu_registration, name) };
    // SAFETY: the slot's contract.
    match unsafe { CStr::from_ptr(name) }.to_bytes() {
        _ if Trial::is(Way::Host) => of_host(),
        b"ggml_backend_dev_get_extra_bufts" => get_extra_buffer_types as *const () as usize,
        b"ggml_backend_get_features" => get_features as *const () as usize,
        b"ggml_backend_cpu_numa_init" => pool_functions.init_numa as usize,
        b"ggml_threadpool_new" => pool_functions.create as usize,
        b"ggml_threadpool_free" => pool_functions.free as usize,
        _ => of_host(),
    }
}

unsafe extern "C" fn init_backend(device: &Face, params: *const c_char) -> Option<Box<Backend>> {
    let guest = device.guest();
    guest.announcement.make();
    // SAFETY: the slot's contract, and the host's backend is new.
    unsafe {
        let original = (guest.host.backend_dev_init)(guest.host.cpu_device, params);
        (original != 0).then(|| Backend::wrap(guest, original))
    }
}

/// The host's answer, so that graphs are split as they would be without us. But a loader also asks with a weight that
/// has no memory yet, to choose its buffer type. Repacking is right only if the core would compute that node.
extern "C" fn supports_op(device: &Face, node: &Tensor) -> bool {
    let (guest, host) = (device.guest(), &device.guest().host);
    let is_being_placed = |source: &Tensor| {
        let base = source.base();
        // SAFETY: the buffer is live.
        guest.repacks(base.buffer)
            && base.data.is_null()
            && unsafe { (host.backend_buffer_get_usage)(base.buffer) } != USAGE_WEIGHTS
    };
    if node.sources().any(is_being_placed) {
        return Mirror::new(guest, &mut Arena::default()).node(node).place != Place::Host;
    }
    // SAFETY: the host passed this node.
    unsafe { (host.backend_dev_supports_op)(host.cpu_device, node) }
}

extern "C" fn supports_buffer_type(device: &Face, buffer_type: Object) -> bool {
    let (guest, host) = (device.guest(), &device.guest().host);
    // SAFETY: the host passed this type.
    buffer_type == guest.repack_type() || unsafe { (host.backend_dev_supports_buft)(host.cpu_device, buffer_type) }
}
