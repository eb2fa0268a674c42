// Lists the weights that a loader is told to repack. A GPU cannot borrow those for a large batch.
#include <stdio.h>

#include "ggml-backend.h"
#include "ggml-cpu.h"

int main(void) {
    ggml_backend_reg_t                 registration = ggml_backend_cpu_reg();
    ggml_backend_dev_t                 cpu          = ggml_backend_reg_dev_get(registration, 0);
    ggml_backend_dev_get_extra_bufts_t extra        = ggml_backend_reg_get_proc_address(registration, "ggml_backend_dev_get_extra_bufts");
    struct ggml_context *              ctx          = ggml_init((struct ggml_init_params){ 16 << 20, NULL, true });
    for (ggml_backend_buffer_type_t * buft = extra(cpu); *buft; buft++) {
        ggml_backend_buffer_t probe = ggml_backend_buft_alloc_buffer(*buft, 0);
        for (enum ggml_type type = 0; type < GGML_TYPE_COUNT; type++) {
            for (int form = 0; form < 4 && ggml_is_quantized(type); form++) {
                const int            matrices = form % 2 ? 4 : 1, routed = form / 2;
                struct ggml_tensor * weights  = ggml_new_tensor_3d(ctx, type, 512, 64, matrices);
                struct ggml_tensor * inputs   = ggml_new_tensor_3d(ctx, GGML_TYPE_F32, 512, routed ? 1 : 512, routed ? 512 : matrices);
                struct ggml_tensor * ids      = ggml_new_tensor_2d(ctx, GGML_TYPE_I32, 1, 512);
                weights->buffer               = probe;
                if (ggml_backend_dev_supports_op(cpu, routed ? ggml_mul_mat_id(ctx, weights, inputs, ids) : ggml_mul_mat(ctx, weights, inputs))) {
                    printf("repacks %s,%d,%s\n", ggml_type_name(type), matrices, routed ? "routed" : "dense");
                }
            }
        }
        ggml_backend_buffer_free(probe);
    }
    ggml_free(ctx);
}
