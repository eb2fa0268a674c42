//! Our own library, reached through its C interface.

use std::ffi::{CStr, c_char, c_int, c_void};

use libloading::Library;

use crate::prefix::Prefix;

/// The address of a context, tensor, graph, backend or buffer.
pub type Object = usize;
type List = unsafe extern "C" fn(Object) -> *const usize;

#[repr(C)]
pub struct InitParams {
    pub size: usize,
    pub memory: usize,
    pub no_alloc: bool,
}

functions!(Ggml {
    init(InitParams) -> Object;
    free(Object);
    new_tensor_4d(Object, c_int, i64, i64, i64, i64) -> Object;
    nbytes(Object) -> usize;
    row_size(c_int, i64) -> usize;
    quantize_chunk(c_int, *const f32, *mut c_void, i64, i64, i64, *const f32) -> usize;
    set_output(Object);
    add(Object, Object, Object) -> Object;
    relu(Object, Object) -> Object;
    rms_norm(Object, Object, f32) -> Object;
    mul_mat(Object, Object, Object) -> Object;
    swiglu_split(Object, Object, Object) -> Object;
    flash_attn_ext(Object, Object, Object, Object, Object, f32, f32, f32) -> Object;
    conv_2d_direct(Object, Object, Object, c_int, c_int, c_int, c_int, c_int, c_int) -> Object;
    new_graph(Object) -> Object;
    build_forward_expand(Object, Object);
    gallocr_new(Object) -> Object;
    gallocr_alloc_graph(Object, Object) -> bool;
    gallocr_free(Object);
    backend_cpu_reg() -> Object;
    backend_reg_dev_get(Object, usize) -> Object;
    backend_reg_get_proc_address(Object, *const c_char) -> List;
    backend_dev_description(Object) -> *const c_char;
    backend_cpu_init() -> Object;
    backend_cpu_set_n_threads(Object, c_int);
    backend_cpu_set_use_ref(Object, bool);
    backend_graph_compute(Object, Object) -> c_int;
    backend_free(Object);
    backend_cpu_buffer_type() -> Object;
    backend_alloc_ctx_tensors_from_buft(Object, Object) -> Object;
    backend_buffer_set_usage(Object, c_int);
    backend_buffer_free(Object);
    backend_tensor_set(Object, *const c_void, usize, usize);
    backend_tensor_get(Object, *mut c_void, usize, usize);
});

impl Ggml {
    /// The library stays loaded until the command ends.
    pub fn open(prefix: &Prefix) -> Result<Self, String> {
        // SAFETY: it is our own library.
        let library =
            unsafe { Library::new(prefix.library()) }.map_err(|error| format!("cannot load the library: {error}"))?;
        let library = Box::leak(Box::new(library));
        // SAFETY: only the address is taken.
        Self::load(|name| unsafe { library.get::<usize>(name.as_bytes()) }.ok().map(|address| *address))
    }

    fn device(&self) -> Object {
        // SAFETY: the CPU's registration has one device.
        unsafe { (self.backend_reg_dev_get)((self.backend_cpu_reg)(), 0) }
    }

    pub fn processor(&self) -> String {
        // SAFETY: the description is a constant text.
        unsafe { CStr::from_ptr((self.backend_dev_description)(self.device())) }.to_string_lossy().into()
    }

    /// The level that the library picks on this processor.
    pub fn simd_level(&self) -> String {
        self.features().into_iter().find(|[name, _]| name == "KERNELS").map(|[_, level]| level).unwrap_or_default()
    }

    /// Names and values.
    pub fn features(&self) -> Vec<[String; 2]> {
        // SAFETY: the function returns pairs of constant texts, and a null name ends them.
        unsafe {
            let registration = (self.backend_cpu_reg)();
            let list =
                (self.backend_reg_get_proc_address)(registration, c"ggml_backend_get_features".as_ptr())(registration);
            let pairs = (0..)
                .map(|index| *list.cast::<[*const c_char; 2]>().add(index))
                .take_while(|[name, _]| !name.is_null());
            pairs.map(|pair| pair.map(|text| CStr::from_ptr(text).to_string_lossy().into())).collect()
        }
    }

    /// The buffer type that a model's quantized weights get.
    pub fn repacking_type(&self) -> Object {
        // SAFETY: the function returns a list of buffer types, which starts with this one.
        unsafe {
            *(self.backend_reg_get_proc_address)((self.backend_cpu_reg)(), c"ggml_backend_dev_get_extra_bufts".as_ptr())(
                self.device(),
            )
        }
    }
}
