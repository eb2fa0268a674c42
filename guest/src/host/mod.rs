//! A host that we have recognised.

mod graphs;
pub mod slots;
mod types;
mod vocabulary;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Deref;

pub use self::types::KnownTypes;
pub use self::vocabulary::Vocabulary;
use crate::abi::{CpuContext, Graph, InitParams, Object, Slots, Status, Tensor, TypeTraits, word};
use crate::core::Core;
use crate::generations::{self, Generation, Layout, Version};

functions!(Functions {
    op_name(c_int) -> *const c_char;
    unary_op_name(c_int) -> *const c_char;
    glu_op_name(c_int) -> *const c_char;
    get_type_traits(c_int) -> *const TypeTraits;
    tensor_overhead() -> usize;
    init(InitParams) -> Object;
    free(Object);
    new_tensor_2d(Object, c_int, i64, i64) -> *mut Tensor;
    set_name(*mut Tensor, *const c_char) -> *mut Tensor;
    set_output(*mut Tensor);
    view_1d(Object, *mut Tensor, i64, usize) -> *mut Tensor;
    mul_mat(Object, *mut Tensor, *mut Tensor) -> *mut Tensor;
    soft_max(Object, *mut Tensor) -> *mut Tensor;
    silu(Object, *mut Tensor) -> *mut Tensor;
    swiglu_split(Object, *mut Tensor, *mut Tensor) -> *mut Tensor;
    new_graph_custom(Object, usize, bool) -> *mut Graph;
    build_forward_expand(*mut Graph, *mut Tensor);
    backend_reg_dev_get(Object, usize) -> Object;
    backend_reg_get_proc_address(Object, *const c_char) -> usize;
    backend_dev_backend_reg(Object) -> Object;
    backend_dev_init(Object, *const c_char) -> Object;
    backend_dev_supports_op(Object, *const Tensor) -> bool;
    backend_dev_supports_buft(Object, Object) -> bool;
    backend_get_device(Object) -> Object;
    backend_graph_plan_create(Object, *const Graph) -> Object;
    backend_graph_plan_free(Object, Object);
    backend_graph_plan_compute(Object, Object) -> Status;
    backend_graph_compute_async(Object, *const Graph) -> Status;
    backend_free(Object);
    backend_buft_name(Object) -> *const c_char;
    backend_buft_alloc_buffer(Object, usize) -> Object;
    backend_buft_get_alignment(Object) -> usize;
    backend_buft_get_device(Object) -> Object;
    backend_buft_is_host(Object) -> bool;
    backend_buffer_init(Object, Slots, usize, usize) -> Object;
    backend_buffer_get_type(Object) -> Object;
    backend_buffer_get_usage(Object) -> c_int;
    backend_buffer_get_base(Object) -> usize;
    backend_buffer_init_tensor(Object, *mut Tensor) -> Status;
    backend_buffer_clear(Object, u8);
    backend_buffer_free(Object);
    backend_tensor_memset(*mut Tensor, u8, usize, usize);
    backend_tensor_set(*mut Tensor, *const c_void, usize, usize);
    backend_tensor_get(*const Tensor, *mut c_void, usize, usize);
});

pub struct Host {
    functions: Functions,
    pub core: &'static Core,
    pub layout: Layout,
    pub vocabulary: Vocabulary,
    pub types: KnownTypes,
    /// Whether it skips nodes that lack the `COMPUTE` flag.
    pub flags_computed_nodes: bool,
    /// Whether its plans and CPU contexts end in a flag that selects the reference kernels.
    pub has_reference: bool,
    /// The host's own CPU backend.
    pub cpu_registration: Object,
    pub cpu_device: Object,
}

impl Deref for Host {
    type Target = Functions;

    fn deref(&self) -> &Functions {
        &self.functions
    }
}

/// The numbers of "0.9.5" or "0.9.0-dev".
fn parse_version(text: &str) -> Option<Version> {
    let numbers = text.split(['-', '+']).next()?.split('.').map(|number| number.parse().ok());
    numbers.collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// The rows of the table up to the one for a ggml that calls itself `version`. There is at least one.
pub fn generations_of(version: Option<&str>) -> Result<&'static [Generation], String> {
    let version = version.ok_or("it gives no version, so it is a fork or older than August 2025")?;
    let history = parse_version(version).map(generations::history).filter(|history| !history.is_empty());
    Ok(history.ok_or("its version is unknown to us")?)
}

impl Host {
    /// Checks everything that we rely on, by watching the host's own functions. The error says what does not fit.
    ///
    /// # Safety
    /// `find` looks up the symbols of a ggml, `version` is what it calls itself, and `cpu_registration` is its own.
    pub unsafe fn recognise(
        find: impl Fn(&str) -> Option<usize>,
        version: Option<&str>,
        cpu_registration: Object,
    ) -> Result<Self, String> {
        let history = generations_of(version)?;
        let generation = &history[history.len() - 1];
        let functions = Functions::load(find)?;
        // SAFETY: the caller's promise. Each step relies only on what those before it have checked.
        unsafe {
            let api = *(cpu_registration as *const c_int);
            if !generation.layouts.iter().any(|layout| layout.api == api) {
                return Err(format!("its plugin API {api} is not that of its version"));
            }
            let sample = graphs::Sample::build(&functions)?;
            let layout =
                slots::measure(&functions, api, sample.leaf).filter(|found| generation.layouts.contains(found));
            let layout = layout.ok_or("its tables of backend functions are not those of its version")?;
            let core = Core::get()?;
            let vocabulary = Vocabulary::read(&functions, core, history, &sample)?;
            let cpu_device = (functions.backend_reg_dev_get)(cpu_registration, 0);
            let flags_computed_nodes = sample.flags_computed_nodes;
            let mut host = Self {
                types: KnownTypes::new(functions.get_type_traits, core),
                functions,
                core,
                layout,
                vocabulary,
                flags_computed_nodes,
                has_reference: false,
                cpu_registration,
                cpu_device,
            };
            host.has_reference = host.cpu_function::<extern "C" fn()>(c"ggml_backend_cpu_set_use_ref").is_some();
            host.check_cpu_context().ok_or("its CPU backend keeps its settings in a way that we do not know")?;
            Ok(host)
        }
    }

    /// One of the extra functions of the host's CPU backend.
    ///
    /// # Safety
    /// `F` is the type of a pointer to it.
    pub unsafe fn cpu_function<F>(&self, name: &CStr) -> Option<F> {
        // SAFETY: the caller's promise.
        unsafe {
            let address = (self.backend_reg_get_proc_address)(self.cpu_registration, name.as_ptr());
            (address != 0).then(|| std::mem::transmute_copy(&address))
        }
    }

    /// # Safety
    /// `backend` is one of the host's CPU backends.
    pub unsafe fn cpu_context(&self, backend: Object) -> *const CpuContext {
        // SAFETY: the caller's promise.
        unsafe { word(backend, slots::backend::device(&self.layout) + 1) as _ }
    }

    /// Whether the plan or CPU context at `settings` selects the reference kernels.
    ///
    /// # Safety
    /// It is a live one of this host.
    pub unsafe fn selects_reference<T>(&self, settings: *const T) -> bool {
        // SAFETY: the caller's promise.
        self.has_reference && unsafe { *settings.add(1).cast::<u8>() } != 0
    }

    /// A program may call the host's setters directly, so we read their values where they leave them.
    fn check_cpu_context(&self) -> Option<()> {
        // SAFETY: these are the setters' signatures. They only store their values, and the backend never computes.
        unsafe {
            let set_threads: extern "C" fn(Object, c_int) = self.cpu_function(c"ggml_backend_set_n_threads")?;
            let set_pool: extern "C" fn(Object, Object) = self.cpu_function(c"ggml_backend_cpu_set_threadpool")?;
            let set_abort: extern "C" fn(Object, usize, usize) =
                self.cpu_function(c"ggml_backend_set_abort_callback")?;
            let set_reference: Option<extern "C" fn(Object, bool)> = self.cpu_function(c"ggml_backend_cpu_set_use_ref");
            let backend = Some((self.backend_dev_init)(self.cpu_device, std::ptr::null())).filter(|&new| new != 0)?;
            set_threads(backend, 37);
            set_pool(backend, 0x1110);
            set_abort(backend, 0x2220, 0x3330);
            let context = self.cpu_context(backend);
            let keeps_reference = |value| {
                set_reference.inspect(|set| set(backend, value)).is_none() || self.selects_reference(context) == value
            };
            let fits = (*context).threads == 37
                && (*context).pool == 0x1110
                && (*context).abort == [0x2220, 0x3330]
                && [true, false].into_iter().all(keeps_reference);
            (self.backend_free)(backend);
            fits.then_some(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_may_have_a_suffix_but_need_three_numbers() {
        assert_eq!(parse_version("0.9.0-dev"), Some([0, 9, 0]));
        assert_eq!(parse_version("1.12.3"), Some([1, 12, 3]));
        assert_eq!(["unknown", "0.9", "", "1.0.0.0"].map(parse_version), [None; 4]);
    }
}
