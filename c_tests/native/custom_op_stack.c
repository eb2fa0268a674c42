// A custom op that keeps 3 MiB on its stack works on every thread, as on any thread with the default stack.
#include "../cases/case.h"
#include <signal.h>
static void sum_locally(tensor * dst, const tensor * a, int ith, int nth, void * data) {
    volatile float local[768 * 1024];
    for (int i = 768 * 1024 - 1; i >= 0; i--) local[i] = 1;
    float sum = 0;
    for (int i = 0; i < 768 * 1024; i++) sum += local[i];
    for (int i = ith; i < 2; i += nth) ((float *) dst->data)[i] = sum;
    usleep(20000);
}

int main(void) {
    if (fork() == 0) {
        struct ggml_context * ctx = context(4, false);
        tensor * y = ggml_map_custom1(ctx, ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 2), sum_locally, 2, NULL);
        compute(ctx, y, 2);
        if (ggml_get_f32_1d(y, 1) != 768 * 1024) FAIL("custom_op_stack: got %g, want 786432", ggml_get_f32_1d(y, 1));
        return 0;
    }
    int status;
    wait(&status);
    if (WIFSIGNALED(status)) FAIL("custom_op_stack: got signal %d, want 786432", WTERMSIG(status));
    return WEXITSTATUS(status);
}
