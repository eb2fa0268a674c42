// Kernels work in blocks, so large operands need little memory beside their tensors, and the blocks add up to the right
// result. Each job runs in a process of its own, and compares with a twin that reads plain F32 or is computed in parts.
#include "../cases/case.h"

enum { JOBS = 21, MOST_MIB = 48 };
static struct ggml_context * ctx;

static long peak_mib(void) {
    char line[200];
    long kib = 0;
    FILE * status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %ld", &kib);
    fclose(status);
    return kib / 1024;
}

// Small whole numbers, whose sums are exact in any order and in F16.
static tensor * filled(enum ggml_type type, int64_t n0, int64_t n1, int64_t n2, int64_t n3) {
    enum { PIECE = 4064, PIECES = 7 };
    tensor * t = ggml_new_tensor_4d(ctx, type, n0, n1, n2, n3);
    static float values[PIECE * PIECES];
    static char  bytes[sizeof values];
    for (int i = 0; i < PIECE * PIECES; i++) values[i] = type == GGML_TYPE_Q8_0 && i % 32 == 0 ? 127 : roundf(2 * next());
    const size_t len = ggml_quantize_chunk(type, values, bytes, 0, PIECES, PIECE, NULL), all = ggml_nbytes(t);
    for (size_t done = 0; done < all; done += len) memcpy((char *) t->data + done, bytes, all - done < len ? all - done : len);
    return t;
}

static tensor * a, * b;

static tensor * job(int kind, bool twin) {
    const enum ggml_type F32 = GGML_TYPE_F32, F16 = GGML_TYPE_F16;
#define OPERANDS(first, second) \
    if (twin) a = ggml_cast(ctx, a, F32), b = ggml_cast(ctx, b, F32); \
    else a = first, b = second
    switch (kind) {
        case 0: OPERANDS(filled(F16, 3, 3, 1, 8), filled(F32, 512, 512, 8, 1)); return ggml_conv_2d_dw(ctx, a, b, 1, 1, 1, 1, 1, 1);
        case 1: OPERANDS(filled(F16, 3, 3, 1, 4), filled(F16, 2048, 2048, 4, 1)); return ggml_conv_2d_dw_direct(ctx, a, b, 1, 1, 1, 1, 1, 1);
        case 2: OPERANDS(filled(F16, 3, 3, 4, 2), filled(F16, 2048, 1024, 4, 2)); return ggml_conv_2d_direct(ctx, a, b, 2, 2, 1, 1, 1, 1);
        case 3: OPERANDS(filled(F16, 3, 3, 512, 4096), filled(F32, 4, 4, 512, 1)); return ggml_conv_2d_direct(ctx, a, b, 1, 1, 1, 1, 1, 1);
        case 4: OPERANDS(filled(F16, 2, 2, 1, 64), filled(F16, 512, 512, 64, 1)); return ggml_conv_transpose_2d_p0(ctx, a, b, 2);
        case 5: OPERANDS(filled(GGML_TYPE_Q8_0, 4096, 4096, 1, 1), filled(F32, 3, 4096, 1, 1)); return ggml_out_prod(ctx, a, b);
        case 6: OPERANDS(filled(F32, 2, 4096, 1, 1), filled(F16, 4096, 4096, 1, 1)); return ggml_out_prod(ctx, a, b);
        case 7: OPERANDS(filled(F16, 1 << 24, 1, 1, 1), filled(F16, 1 << 24, 1, 1, 1)); return ggml_mul_mat(ctx, a, b);
        case 8: OPERANDS(filled(F16, 256, 256, 250, 1), a); return ggml_group_norm(ctx, a, 36, 1e-5f);
        case 9: OPERANDS(filled(F16, 64, 64, 40, 100), a); return ggml_pool_2d(ctx, a, GGML_OP_POOL_MAX, 2, 2, 2, 2, 0, 0);
        case 10: OPERANDS(filled(F16, 128, 128, 125, 2), filled(F16, 256, 256, 125, 2));
            return ggml_pool_2d_back(ctx, a, b, GGML_OP_POOL_MAX, 2, 2, 2, 2, 0, 0);
        // Long rows, many channels, large slices, a wide reach, and far more results than inputs.
        case 11: OPERANDS(filled(F16, 3, 3, 40, 1), filled(F16, 131072, 3, 40, 1)); return ggml_conv_2d_direct(ctx, a, b, 1, 1, 1, 1, 1, 1);
        case 12: OPERANDS(filled(F16, 3, 3, 1, 2048), filled(F16, 2048, 3, 2048, 1)); return ggml_conv_2d_dw_direct(ctx, a, b, 1, 1, 1, 1, 1, 1);
        case 13: OPERANDS(filled(F16, 3, 3, 3, 20), filled(F16, 512, 512, 3, 20)); return ggml_conv_3d_direct(ctx, a, b, 2, 2, 1, 1, 1, 1, 1, 1, 1, 20, 1, 1);
        case 14: OPERANDS(filled(F16, 3, 3, 64, 1), filled(F16, 1024, 256, 64, 1)); return ggml_conv_2d_direct(ctx, a, b, 1, 1, 1, 0, 1, 120);
        case 15: OPERANDS(filled(F16, 1, 1, 1, 16), filled(F16, 1024, 1024, 1, 1)); return ggml_conv_2d_direct(ctx, a, b, 1, 1, 0, 0, 1, 1);
        case 16: OPERANDS(filled(F16, 512, 32768, 1, 1), a); return ggml_col2im_1d(ctx, a, 4, 128, 0);
        case 17:
            if (!twin) {
                a = filled(F32, 16, 8192, 2, 1), b = filled(F32, 128, 2, 1, 1);
                return ggml_conv_transpose_1d(ctx, a, b, 1, 0, 1);
            }
            // With a padding, the constructor builds a product and a fold instead.
            return ggml_conv_transpose_1d(ctx, a, ggml_pad_ext(ctx, b, 1, 1, 0, 0, 0, 0, 0, 0), 1, 1, 1);
        // The kernels of a 7 by 7 convolution's gradients, whose patches are 49 times the images.
        case 18:
            if (twin) a = ggml_cont(ctx, a);
            else a = ggml_permute(ctx, filled(F32, 49 * 4, 256, 256, 1), 0, 2, 1, 3), b = filled(F32, 7, 7, 4, 1);
            return ggml_im2col_back(ctx, a, b, (int64_t[]){ 256, 256, 4, 1 }, 1, 1, 3, 3, 1, 1, true);
        case 19: OPERANDS(filled(F16, 49 * 4, 512 * 512, 1, 1), filled(F32, 4, 512 * 512, 1, 1)); return ggml_out_prod(ctx, a, b);
    }
    enum { TOKENS = 100000, PART = 2000 };
    if (!twin) {
        a = filled(F16, 128, 1, TOKENS, 1), b = ggml_new_tensor_1d(ctx, GGML_TYPE_I32, TOKENS);
        for (int i = 0; i < TOKENS; i++) ggml_set_i32_1d(b, i, i);
        return ggml_rope(ctx, a, b, 128, 0);
    }
    tensor * original = a;
    a = ggml_dup_tensor(ctx, original);
    memcpy(a->data, original->data, ggml_nbytes(a));
    for (int first = 0; first < TOKENS; first += PART) {
        tensor * part = ggml_view_3d(ctx, a, 128, 1, PART, a->nb[1], a->nb[2], first * a->nb[2]);
        compute(ctx, ggml_rope_inplace(ctx, part, ggml_view_1d(ctx, b, PART, 4 * first), 128, 0), 2);
    }
    return a;
}

static void check(int kind) {
    ctx = context(512, false);
    tensor * got = job(kind, false);
    struct ggml_cgraph * g = graph_of(ctx, got);
    for (int i = 0; i < ggml_graph_n_nodes(g); i++) {
        tensor * node = ggml_graph_node(g, i);
        if (!node->view_src) memset(node->data, 0, ggml_nbytes(node));
    }
    const long before = peak_mib();
    ggml_graph_compute_with_ctx(ctx, g, 2);
    if (peak_mib() - before > MOST_MIB) FAIL("job %d: got %ld MiB beside the tensors, want at most %d", kind, peak_mib() - before, MOST_MIB);
    tensor * want = ggml_cast(ctx, job(kind, true), got->type);
    tensor * differences = ggml_sum(ctx, ggml_abs_inplace(ctx, ggml_sub_inplace(ctx, want, got)));
    compute(ctx, differences, 2);
    if (ggml_get_f32_1d(differences, 0) != 0) FAIL("job %d: got other values than its twin", kind);
}

int main(void) {
    for (int kind = 0; kind < JOBS; kind++) {
        if (!fork()) check(kind), exit(0);
        int status;
        wait(&status);
        if (status) FAIL("scratch_is_bounded: job %d ended with status %#x", kind, status);
    }
}
