//! Our own library, reached through its C interface.

use std::ffi::{c_char, c_int, c_void};
use std::ops::Deref;
use std::sync::LazyLock;

use crate::abi::{Graph, Object, Plan, PoolParams, Status, Tensor, TypeTraits, text};
use crate::sys::{Library, core_path};
use crate::trial::comparison::Peer;

functions!(Functions {
    version() -> *const c_char;
    op_name(c_int) -> *const c_char;
    unary_op_name(c_int) -> *const c_char;
    glu_op_name(c_int) -> *const c_char;
    get_type_traits(c_int) -> *const TypeTraits;
    numa_init(c_int);
    threadpool_params_default(c_int) -> PoolParams;
    threadpool_new(*const PoolParams) -> Object;
    threadpool_pause(Object);
    threadpool_free(Object);
    backend_cpu_reg() -> Object;
    backend_reg_dev_get(Object, usize) -> Object;
    backend_reg_get_proc_address(Object, *const c_char) -> Option<unsafe extern "C" fn(Object) -> *const usize>;
    backend_dev_supports_op(Object, *const Tensor) -> bool;
    backend_cpu_init() -> Object;
    backend_cpu_set_n_threads(Object, c_int);
    backend_cpu_set_threadpool(Object, Object);
    backend_cpu_set_abort_callback(Object, usize, usize);
    backend_graph_compute(Object, *const Graph) -> Status;
    graph_compute(*const Graph, *const CorePlan) -> Status;
    backend_free(Object);
    backend_cpu_buffer_type() -> Object;
    backend_buft_get_alignment(Object) -> usize;
    backend_buft_alloc_buffer(Object, usize) -> Object;
    backend_buffer_set_usage(Object, c_int);
    backend_buffer_get_base(Object) -> usize;
    backend_buffer_init_tensor(Object, *mut Tensor) -> Status;
    backend_buffer_clear(Object, u8);
    backend_buffer_free(Object);
    backend_tensor_set(*const Tensor, *const c_void, usize, usize);
    backend_tensor_get(*const Tensor, *mut c_void, usize, usize);
    backend_tensor_memset(*const Tensor, u8, usize, usize);
    nbytes(*const Tensor) -> usize;
    #[cfg(target_os = "linux")]
    quantize_requires_imatrix(c_int) -> bool;
    #[cfg(target_os = "linux")]
    quantize_chunk(c_int, *const f32, *mut c_void, i64, i64, i64, *const f32) -> usize;
});

/// How many ops, unary ops, GLU ops and types ggml 1.0 has. The core aborts when asked about others.
const OPS: c_int = 101;
const UNARY_OPS: c_int = 22;
const GLU_OPS: c_int = 7;
pub const TYPES: usize = 44;

/// `struct ggml_cplan` of ggml 1.0.
#[repr(C)]
pub struct CorePlan {
    pub plan: Plan,
    pub reference: bool,
}

type SetPeer = extern "C" fn(Option<&Peer>);

pub struct Core {
    functions: Functions,
    pub device: Object,
    pub repack_type: Object,
    /// The list of features that clients print.
    pub features: usize,
    /// Names by number.
    pub ops: Vec<&'static str>,
    pub unary_ops: Vec<&'static str>,
    pub glu_ops: Vec<&'static str>,
    /// Empty buffers that stand for a host's in a mirror, since the planner asks what a tensor's buffer is used for.
    pub buffer_by_usage: [Object; 3],
    pub empty_repack_buffer: Object,
    pub set_peer: SetPeer,
}

impl Deref for Core {
    type Target = Functions;

    fn deref(&self) -> &Functions {
        &self.functions
    }
}

impl Core {
    /// Loads the core at the first call.
    pub fn get() -> Result<&'static Self, String> {
        static CORE: LazyLock<Result<Core, String>> = LazyLock::new(Core::load);
        CORE.as_ref().map_err(|error| format!("our library cannot be loaded: {error}"))
    }

    fn load() -> Result<Self, String> {
        // SAFETY: whoever can put a file there can replace this library too.
        let library = unsafe { Library::load(&core_path()?) }?;
        library.find("ggml_rs_set_recoverable").ok_or("it is another ggml")?;
        let functions = Functions::load(|name| library.find(name))?;
        library.keep();
        // SAFETY: these calls keep to ggml 1.0's interface.
        unsafe {
            let names = |count, name: unsafe extern "C" fn(c_int) -> *const c_char| {
                (0..count).map(|number| text(name(number)).unwrap_or_default()).collect()
            };
            let registration = (functions.backend_cpu_reg)();
            let device = (functions.backend_reg_dev_get)(registration, 0);
            let extra = |name: &std::ffi::CStr| {
                let function = (functions.backend_reg_get_proc_address)(registration, name.as_ptr());
                function.ok_or("it is of another release than the plugin")
            };
            let list = |name, of| extra(name).map(|function| function(of));
            let repack_type = *list(c"ggml_backend_dev_get_extra_bufts", device)?;
            let empty_buffer = |buffer_type, usage| {
                let buffer = (functions.backend_buft_alloc_buffer)(buffer_type, 0);
                (functions.backend_buffer_set_usage)(buffer, usage);
                buffer
            };
            Ok(Self {
                device,
                repack_type,
                features: list(c"ggml_backend_get_features", registration)?.addr(),
                ops: names(OPS, functions.op_name),
                unary_ops: names(UNARY_OPS, functions.unary_op_name),
                glu_ops: names(GLU_OPS, functions.glu_op_name),
                buffer_by_usage: [0, 1, 2].map(|usage| empty_buffer((functions.backend_cpu_buffer_type)(), usage)),
                empty_repack_buffer: empty_buffer(repack_type, 0),
                set_peer: std::mem::transmute_copy(&extra(c"ggml_rs_set_peer")?),
                functions,
            })
        }
    }

    pub fn simd_level(&self) -> &'static str {
        // SAFETY: the features are pairs of constant texts, and a null name ends them.
        unsafe {
            let pairs =
                (0..).map(|index| (*(self.features as *const [*const c_char; 2]).add(index)).map(|at| text(at)));
            let level = pairs.take_while(|[name, _]| name.is_some()).find(|&[name, _]| name == Some("KERNELS"));
            level.and_then(|[_, level]| level).unwrap_or_default()
        }
    }

    pub fn version(&self) -> &'static str {
        // SAFETY: the text is a constant.
        unsafe { text((self.functions.version)()) }.unwrap_or_default()
    }
}
