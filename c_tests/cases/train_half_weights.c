// 200 AdamW steps at the default rate on a constant gradient move a weight by 200 * 0.001, whatever its
// float type.
#include "case.h"
#include "ggml-opt.h"
int main(void) {
    enum ggml_type types[] = { GGML_TYPE_F32, GGML_TYPE_BF16, GGML_TYPE_F16 };
    for (int t = 0; t < 3; t++) {
        ggml_backend_t cpu = ggml_backend_cpu_init();
        ggml_backend_sched_t sched = ggml_backend_sched_new(&cpu, NULL, 1, 2048, false, true);
        struct ggml_context * model = context(1, true), * ctx = context(16, true);
        tensor * w = ggml_new_tensor_2d(model, types[t], 32, 1), * x = ggml_new_tensor_2d(model, GGML_TYPE_F32, 32, 1);
        ggml_set_param(w);
        ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors(model, cpu);
        const float start = types[t] == GGML_TYPE_F16 ? 5 : 1;
        for (int i = 0; i < 32; i++) { ggml_set_f32_1d(w, i, start); ggml_set_f32_1d(x, i, 1); }
        struct ggml_opt_params params = ggml_opt_default_params(sched, GGML_OPT_LOSS_TYPE_SUM);
        params.ctx_compute = ctx; params.inputs = x; params.outputs = ggml_mul_mat(ctx, w, x);
        ggml_opt_context_t opt = ggml_opt_init(params);
        for (int step = 0; step < 200; step++) { ggml_opt_alloc(opt, true); ggml_opt_eval(opt, NULL); }
        double got = ggml_get_f32_1d(w, 0), want = start - 0.2;
        if (!(fabs(got - want) < 0.02)) FAIL("train_half_weights: %s weight: got %g, want %g", ggml_type_name(types[t]), got, want);
        ggml_opt_free(opt), ggml_backend_sched_free(sched), ggml_backend_buffer_free(buffer), ggml_backend_free(cpu);
        ggml_free(ctx), ggml_free(model);
    }
    return 0;
}
