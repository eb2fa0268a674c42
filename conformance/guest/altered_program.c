// Uses what altered_host.c adds, between nodes that 1.0 has. It prints "all right" if so.
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "ggml-alloc.h"
#include "ggml-cpu.h"

enum { SIZE = 32 };

int main(void) {
    ggml_backend_reg_t    registration = ggml_backend_reg_by_name("CPU");
    ggml_backend_dev_t    device       = ggml_backend_reg_dev_get(registration, 0);
    struct ggml_context * model = ggml_init((struct ggml_init_params){ 1 << 20, NULL, true });
    struct ggml_context * c     = ggml_init((struct ggml_init_params){ 1 << 20, NULL, true });

    // Weights of 1/32, repacked if we are the backend.
    ggml_backend_dev_get_extra_bufts_t extra_types = ggml_backend_reg_get_proc_address(registration, "ggml_backend_dev_get_extra_bufts");
    ggml_backend_get_features_t        features    = ggml_backend_reg_get_proc_address(registration, "ggml_backend_get_features");
    bool                               is_ours     = !strcmp(features(registration)->name, "GGML_RS");
    struct ggml_tensor *               weights     = ggml_new_tensor_2d(model, GGML_TYPE_Q8_0, SIZE, SIZE);
    ggml_backend_alloc_ctx_tensors_from_buft(model, is_ours ? extra_types(device)[0] : ggml_backend_cpu_buffer_type());
    float values[SIZE * SIZE], bytes[SIZE * SIZE];
    for (int i = 0; i < SIZE * SIZE; i++) values[i] = 1.0f / SIZE;
    ggml_backend_tensor_set(weights, bytes, 0, ggml_quantize_chunk(GGML_TYPE_Q8_0, values, bytes, 0, SIZE, SIZE, NULL));

    struct ggml_tensor * ones    = ggml_new_tensor_1d(c, GGML_TYPE_F32, SIZE);
    struct ggml_tensor * new_op  = ggml_dup(c, ggml_mul_mat(c, weights, ones));  // 2
    struct ggml_tensor * product = ggml_mul_mat(c, weights, ggml_sqr(c, new_op));  // 8
    struct ggml_tensor * sum     = ggml_add(c, product, ones);  // 18
    struct ggml_tensor * result  = ggml_scale(c, sum, 10);
    new_op->op = GGML_OP_COUNT, product->op_params[7] = 1, sum->src[2] = ones;

    struct ggml_cgraph * graph = ggml_new_graph(c);
    ggml_build_forward_expand(graph, result);
    ggml_backend_alloc_ctx_tensors_from_buft(c, ggml_backend_cpu_buffer_type());
    ggml_set_f32(ones, 1);
    ggml_backend_graph_compute(ggml_backend_dev_init(device, NULL), graph);
    float got = ggml_get_f32_1d(result, SIZE - 1);
    return fabsf(got - 180) < 1 ? puts("all right") < 0 : printf("got %g, want 180\n", got) > 0;
}
