// In the recoverable mode a mistake is recorded and passed on, on the calling thread only, and the next good call works.

#include <pthread.h>

#include "check.h"
#include "ggml-rs.h"

static bool take_error(enum ggml_rs_error kind, const char * text) {
    printf("%d %s\n", (int)ggml_rs_last_error(), ggml_rs_last_error_message());
    const bool matches = ggml_rs_last_error() == kind && strstr(ggml_rs_last_error_message(), text);
    ggml_rs_clear_error();
    return matches;
}

static void * on_another_thread(void * unused) {
    CHECK(ggml_rs_last_error() == GGML_RS_ERROR_NONE && !ggml_rs_set_recoverable(false));
    return unused;
}

static void a_bad_shape(struct ggml_context * ctx) {
    struct ggml_tensor * product = ggml_mul_mat(ctx, counting(ctx, 3, 2), counting(ctx, 4, 2));
    CHECK(ggml_rs_is_failed(product) && product->ne[0] == 1);
    struct ggml_tensor * later = ggml_relu(ctx, product);
    CHECK(ggml_rs_is_failed(later) && compute(ctx, later) == GGML_STATUS_FAILED);

    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, on_another_thread, NULL) == 0 && pthread_join(thread, NULL) == 0);
    CHECK(take_error(GGML_RS_ERROR_INVALID_ARGUMENT, "ggml_mul_mat"));
}

static void a_bad_index(struct ggml_context * ctx) {
    struct ggml_tensor * index = ggml_new_i32(ctx, 77);
    struct ggml_tensor * row = ggml_get_rows(ctx, counting(ctx, 3, 2), index);
    CHECK(compute(ctx, row) == GGML_STATUS_FAILED && take_error(GGML_RS_ERROR_OUT_OF_RANGE, "77"));
    ggml_set_i32(index, 1);
    CHECK(compute(ctx, row) == GGML_STATUS_SUCCESS && ggml_get_f32_1d(row, 2) == 5);
}

static void a_full_context(struct ggml_context * ctx) {
    CHECK(ggml_rs_is_failed(ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 1 << 30)));
    CHECK(take_error(GGML_RS_ERROR_OUT_OF_MEMORY, "ggml_new_tensor_1d"));
}

int main(void) {
    CHECK(!ggml_rs_set_recoverable(true));
    struct ggml_context * ctx = new_context();
    a_bad_shape(ctx);
    a_full_context(ctx);
    a_bad_index(ctx);
    ggml_free(ctx);
    CHECK(threads_work() && ggml_rs_last_error() == GGML_RS_ERROR_NONE);
}
