// A loader asks about more weights than a limit on data allows. It is told yes for as many as fit, and can allocate those.
#include "../cases/case.h"

#include <sys/resource.h>

static int warnings;

static void count_warnings(enum ggml_log_level level, const char * text, void * data) {
    warnings += level == GGML_LOG_LEVEL_WARN && strstr(text, "too little memory to repack");
}

int main(void) {
    enum { WEIGHTS = 20, MIB_EACH = 68, LIMIT_MIB = 700 };
    struct ggml_context * asked = context(1, true), * chosen = context(1, true);
    ggml_backend_buffer_t probe = ggml_backend_buft_alloc_buffer(repack_type(), 0);
    setenv("GGML_RS_REPACK", "1", 1);
    ggml_log_set(count_warnings, NULL);
    setrlimit(RLIMIT_DATA, &(struct rlimit){ LIMIT_MIB << 20, LIMIT_MIB << 20 });

    int accepted = 0;
    for (int i = 0; i < WEIGHTS; i++) {
        tensor * weights = ggml_format_name(ggml_new_tensor_2d(asked, GGML_TYPE_Q8_0, 8192, 8192), "weights.%d", i);
        tensor * product = ggml_mul_mat(asked, weights, ggml_new_tensor_2d(asked, GGML_TYPE_F32, 8192, 512));
        weights->buffer  = probe;
        ggml_backend_dev_t cpu = ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0);
        const bool answer = ggml_backend_dev_supports_op(cpu, product);
        if (ggml_backend_dev_supports_op(cpu, product) != answer) FAIL("got two answers for weight %d, want one", i);
        if (answer) ggml_dup_tensor(chosen, weights), accepted++;
    }
    if (accepted < 4 || accepted * MIB_EACH > LIMIT_MIB - 256) FAIL("got %d weights repacked, want 4 to 6", accepted);
    if (warnings != 1) FAIL("got %d warnings, want 1", warnings);
    if (!ggml_backend_alloc_ctx_tensors_from_buft(chosen, repack_type())) FAIL("got no buffer for the accepted weights");
}
