//! The built-in graphs: the parts of a model that take the time, on random numbers.

use std::ffi::c_int;

use crate::library::{Ggml, InitParams, Object};

pub const F32: c_int = 0;
pub const F16: c_int = 1;
pub const Q8_0: c_int = 8;
pub const Q4_K: c_int = 12;
const USAGE_WEIGHTS: c_int = 1;
const CONTEXT_BYTES: usize = 4 << 20;
/// Quantizing is slow, so a tensor repeats this many rows. It is a prime, so that no kernel's tile lines up with it.
const DISTINCT_ROWS: usize = 251;
const HEAD_SIZE: usize = 128;

#[derive(Clone, Copy)]
pub enum Shape {
    /// Layers of a norm, a gated pair of products, a third product and a residual.
    FeedForward { dtype: c_int, width: usize, tokens: usize, layers: usize },
    /// Four heads share each head of an F16 cache.
    Attention { heads: usize, keys: usize, tokens: usize },
    /// 3 by 3, with a bias and an activation.
    Convolution { channels: usize, side: usize },
}

impl Shape {
    /// The multiplications and additions.
    pub fn operations(self) -> f64 {
        2.0 * match self {
            Self::FeedForward { width, tokens, layers, .. } => 9 * width * width * tokens * layers,
            Self::Attention { heads, keys, tokens } => 2 * HEAD_SIZE * heads * keys * tokens,
            Self::Convolution { channels, side } => 9 * channels * channels * side * side,
        } as f64
    }
}

/// A graph with its memory and a backend.
pub struct Graph<'a> {
    ggml: &'a Ggml,
    /// For the nodes, for leafs in plain memory, and for repacked weights.
    contexts: [Object; 3],
    /// Each with its type, its shape and the bound of its values.
    leafs: Vec<(Object, c_int, [usize; 4], f32)>,
    buffers: Vec<Object>,
    allocator: Object,
    backend: Object,
    graph: Object,
    result: Object,
}

impl<'a> Graph<'a> {
    pub fn new(ggml: &'a Ggml, shape: Shape) -> Result<Self, String> {
        // SAFETY: the calls keep to ggml's interface, and every object lives until `drop`.
        unsafe {
            let contexts = [(); 3].map(|()| (ggml.init)(InitParams { size: CONTEXT_BYTES, memory: 0, no_alloc: true }));
            let plain = (ggml.backend_cpu_buffer_type)();
            let (allocator, backend, graph) =
                ((ggml.gallocr_new)(plain), (ggml.backend_cpu_init)(), (ggml.new_graph)(contexts[0]));
            let mut new =
                Self { ggml, contexts, leafs: Vec::new(), buffers: Vec::new(), allocator, backend, graph, result: 0 };
            new.result = new.build(shape);
            (ggml.set_output)(new.result);
            (ggml.build_forward_expand)(graph, new.result);

            let repacks = new.leafs.iter().any(|&(_, dtype, ..)| is_repacked(dtype));
            for (context, buffer_type) in
                [(contexts[1], plain)].into_iter().chain(repacks.then(|| (contexts[2], ggml.repacking_type())))
            {
                let buffer = Some((ggml.backend_alloc_ctx_tensors_from_buft)(context, buffer_type))
                    .filter(|&buffer| buffer != 0);
                new.buffers.push(buffer.ok_or("there is not enough memory for the built-in graphs")?);
                buffer.inspect(|&buffer| (ggml.backend_buffer_set_usage)(buffer, USAGE_WEIGHTS));
            }
            new.fill();
            (ggml.gallocr_alloc_graph)(allocator, graph)
                .then_some(new)
                .ok_or("there is not enough memory for the built-in graphs".into())
        }
    }

    /// Its values lie between `-bound` and `bound`.
    fn leaf(&mut self, dtype: c_int, shape: [usize; 4], bound: f32) -> Object {
        let ([a, b, c, d], context) = (shape.map(|len| len as i64), self.contexts[1 + usize::from(is_repacked(dtype))]);
        // SAFETY: the context is live.
        let tensor = unsafe { (self.ggml.new_tensor_4d)(context, dtype, a, b, c, d) };
        self.leafs.push((tensor, dtype, shape, bound));
        tensor
    }

    fn build(&mut self, shape: Shape) -> Object {
        let (ggml, context) = (self.ggml, self.contexts[0]);
        // Keeps a sum of this many products at the size of its inputs.
        let bound = |terms: usize| (3.0 / terms as f32).sqrt();
        // SAFETY: the context is live, and the shapes fit.
        unsafe {
            match shape {
                Shape::FeedForward { dtype, width, tokens, layers } => {
                    (0..layers).fold(self.leaf(F32, [width, tokens, 1, 1], 1.0), |x, _| {
                        let normed = (ggml.rms_norm)(context, x, 1e-5);
                        let mut product = |inputs, [depth, rows]: [usize; 2]| {
                            (ggml.mul_mat)(context, self.leaf(dtype, [depth, rows, 1, 1], bound(depth)), inputs)
                        };
                        let [gate, up] = [(); 2].map(|()| product(normed, [width, 3 * width]));
                        (ggml.add)(context, product((ggml.swiglu_split)(context, gate, up), [3 * width, width]), x)
                    })
                }
                Shape::Attention { heads, keys, tokens } => {
                    let queries = self.leaf(F32, [HEAD_SIZE, tokens, heads, 1], 3.0);
                    let [keys, values] = [(); 2].map(|()| self.leaf(F16, [HEAD_SIZE, keys, heads / 4, 1], 1.0));
                    (ggml.flash_attn_ext)(
                        context,
                        queries,
                        keys,
                        values,
                        0,
                        (HEAD_SIZE as f32).sqrt().recip(),
                        0.0,
                        0.0,
                    )
                }
                Shape::Convolution { channels, side } => {
                    let filters = self.leaf(F32, [3, 3, channels, channels], bound(9 * channels));
                    let image = self.leaf(F32, [side, side, channels, 1], 1.0);
                    let sums = (ggml.conv_2d_direct)(context, filters, image, 1, 1, 1, 1, 1, 1);
                    (ggml.relu)(context, (ggml.add)(context, sums, self.leaf(F32, [1, 1, channels, 1], 1.0)))
                }
            }
        }
    }

    fn fill(&self) {
        let mut random = fastrand::Rng::with_seed(1);
        for &(tensor, dtype, [len, rows @ ..], bound) in &self.leafs {
            let distinct = DISTINCT_ROWS.min(rows.iter().product());
            let values: Vec<_> = (0..len * distinct).map(|_| bound * (2.0 * random.f32() - 1.0)).collect();
            // SAFETY: the rows are whole blocks, `encoded` has room for them, and each part lies inside the tensor.
            unsafe {
                let (total, size) = ((self.ggml.nbytes)(tensor), distinct * (self.ggml.row_size)(dtype, len as i64));
                let mut encoded = vec![0u64; size.div_ceil(8)];
                (self.ggml.quantize_chunk)(
                    dtype,
                    values.as_ptr(),
                    encoded.as_mut_ptr().cast(),
                    0,
                    distinct as i64,
                    len as i64,
                    std::ptr::null(),
                );
                for offset in (0..total).step_by(size) {
                    (self.ggml.backend_tensor_set)(tensor, encoded.as_ptr().cast(), offset, size.min(total - offset));
                }
            }
        }
    }

    /// Those of the weights, the cache and the inputs.
    pub fn bytes_read(&self) -> usize {
        // SAFETY: the tensors are live.
        self.leafs.iter().map(|&(tensor, ..)| unsafe { (self.ggml.nbytes)(tensor) }).sum()
    }

    /// With `by_reference`, on the library's plain code.
    pub fn compute(&self, threads: usize, by_reference: bool) -> Result<(), String> {
        // SAFETY: the backend and the graph are live.
        let status = unsafe {
            (self.ggml.backend_cpu_set_n_threads)(self.backend, threads as c_int);
            (self.ggml.backend_cpu_set_use_ref)(self.backend, by_reference);
            (self.ggml.backend_graph_compute)(self.backend, self.graph)
        };
        (status == 0).then_some(()).ok_or_else(|| format!("a built-in graph failed with status {status}"))
    }

    /// Gives the result, and leaves NaN in its place, so that a run that writes nothing cannot pass.
    pub fn take_result(&self) -> Vec<f32> {
        // SAFETY: the result is F32, and the vectors have its size.
        unsafe {
            let size = (self.ggml.nbytes)(self.result);
            let [mut values, spoilt] = [(); 2].map(|()| vec![f32::NAN; size / 4]);
            (self.ggml.backend_tensor_get)(self.result, values.as_mut_ptr().cast(), 0, size);
            (self.ggml.backend_tensor_set)(self.result, spoilt.as_ptr().cast(), 0, size);
            values
        }
    }
}

/// Q8_0 stays in plain rows, as in a mapped file, so that the kernels for both layouts are checked.
fn is_repacked(dtype: c_int) -> bool {
    dtype == Q4_K
}

impl Drop for Graph<'_> {
    fn drop(&mut self) {
        // SAFETY: these are the graph's own.
        unsafe {
            (self.ggml.backend_free)(self.backend);
            (self.ggml.gallocr_free)(self.allocator);
            self.buffers.iter().for_each(|&buffer| (self.ggml.backend_buffer_free)(buffer));
            self.contexts.iter().for_each(|&context| (self.ggml.free)(context));
        }
    }
}
