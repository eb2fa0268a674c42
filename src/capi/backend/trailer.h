#if defined(__cplusplus) && !defined(GGML_RS_NO_COMPAT)
// The form that early 0.x releases had, without `op_offload`.
extern "C++" inline ggml_backend_sched_t ggml_backend_sched_new(ggml_backend_t *backends, ggml_backend_buffer_type_t *bufts,
                                                                int n_backends, size_t graph_size, bool parallel) {
    return ggml_backend_sched_new(backends, bufts, n_backends, graph_size, parallel, true);
}
#endif
