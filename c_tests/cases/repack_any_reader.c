// Every op gives the same bytes for a repacked weight, or a view of one, as for the same weight in plain memory.
#include "case.h"

enum { K = 256, ROWS = 32, READERS = 10 };

static void copy_bytes(tensor * dst, int ith, int nth, void * data) {
    if (ith == 0) memcpy(dst->data, dst->src[0]->data, ggml_nbytes(dst));
}

static tensor * reader(struct ggml_context * ctx, int kind, tensor * w, tensor * x, tensor * ids) {
    tensor * part = ggml_view_2d(ctx, w, K, 5, w->nb[1], 13 * w->nb[1]); // It cuts across the interleaved rows.
    switch (kind) {
        case 0: return ggml_get_rows(ctx, w, ids);
        case 1: return ggml_get_rows(ctx, part, ids);
        case 2: return ggml_cast(ctx, w, GGML_TYPE_F16);
        case 3: return ggml_cont(ctx, part);
        case 4: return ggml_add_cast(ctx, w, x, GGML_TYPE_F32);
        case 5: return ggml_out_prod(ctx, w, x);
        case 6: return ggml_mul_mat(ctx, x, w);
        case 7: return ggml_mul_mat(ctx, part, x);
        case 8: return ggml_concat(ctx, w, part, 1);
        default: return ggml_custom_4d(ctx, w->type, K, ROWS, 1, 1, &w, 1, copy_bytes, 2, NULL);
    }
}

static void check(ggml_backend_t cpu, enum ggml_type type) {
    struct ggml_context * model = context(1, true), * ctx = context(16, false);
    tensor * repacked = ggml_new_tensor_2d(model, type, K, ROWS), * plain = ggml_new_tensor_2d(ctx, type, K, ROWS);
    tensor * x = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, K, ROWS), * ids = ggml_new_tensor_1d(ctx, GGML_TYPE_I32, 3);
    for (int i = 0; i < K * ROWS; i++) ggml_set_f32_1d(x, i, next());
    for (int i = 0; i < 3; i++) ggml_set_i32_1d(ids, i, 4 - 2 * i);
    ggml_quantize_chunk(type, x->data, plain->data, 0, ROWS, K, NULL);

    repacked->buffer = ggml_backend_buft_alloc_buffer(repack_type(), 0);
    if (ggml_backend_supports_op(cpu, ggml_get_rows(ctx, repacked, ids))) FAIL("a loader was told to repack a table of rows");
    ggml_backend_buffer_free(repacked->buffer);
    repacked->buffer = NULL;
    ggml_backend_buffer_t buffer = ggml_backend_alloc_ctx_tensors_from_buft(model, repack_type());
    const size_t seam = 1001, rest = ggml_nbytes(plain) - seam;
    ggml_backend_tensor_set(repacked, plain->data, 0, seam);
    ggml_backend_tensor_set(repacked, (char *) plain->data + seam, seam, rest);
    ggml_backend_tensor_memset(repacked, 0, 3 * plain->nb[1], plain->nb[1]);
    memset((char *) plain->data + 3 * plain->nb[1], 0, plain->nb[1]);

    for (int kind = 0; kind < READERS; kind++) {
        tensor * got = reader(ctx, kind, repacked, x, ids), * want = reader(ctx, kind, plain, x, ids);
        if (!ggml_backend_supports_op(cpu, got)) FAIL("reader %d of %s is not supported", kind, ggml_type_name(type));
        compute(ctx, got, 2), compute(ctx, want, 2);
        if (memcmp(got->data, want->data, ggml_nbytes(got))) FAIL("reader %d of %s: got other bytes", kind, ggml_type_name(type));
    }
    ggml_backend_buffer_free(buffer), ggml_free(ctx), ggml_free(model);
}

int main(void) {
    ggml_backend_t cpu = ggml_backend_cpu_init();
    check(cpu, GGML_TYPE_Q8_0), check(cpu, GGML_TYPE_Q4_K), check(cpu, GGML_TYPE_Q6_K);
    ggml_backend_free(cpu);
}
