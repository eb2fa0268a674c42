// Decoding with a mask for each head, and NaN in cache cells that their own head hides. Bits must not depend on the thread count.
#define _GNU_SOURCE
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "ggml.h"
#include "ggml-cpu.h"
int main(void) {
    enum { D = 128, KV = 256, HEADS = 8 };
    struct ggml_context *c = ggml_init((struct ggml_init_params){32 << 20, NULL, false});
    struct ggml_tensor *q = ggml_new_tensor_3d(c, GGML_TYPE_F32, D, 1, HEADS), *k = ggml_new_tensor_3d(c, GGML_TYPE_F16, D, KV, HEADS),
                       *v = ggml_dup_tensor(c, k), *m = ggml_new_tensor_3d(c, GGML_TYPE_F16, KV, 1, HEADS);
    for (int i = 0; i < D * HEADS; i++) ggml_set_f32_1d(q, i, sinf(i));
    for (int i = 0; i < D * KV * HEADS; i++) {
        int key = i / D % KV, head = i / D / KV, used = head ? 128 : KV;   // head 0 keeps more keys than the others
        ggml_set_f32_1d(k, i, cosf(i * .37f));
        ggml_set_f32_1d(v, i, key < used ? sinf(i * .11f) : NAN);          // never written, and masked
        ggml_set_f32_1d(m, i / D, key < used ? 0 : -INFINITY);
    }
    struct ggml_tensor *o = ggml_flash_attn_ext(c, q, k, v, m, .1f, 0, 0);
    struct ggml_cgraph *g = ggml_new_graph(c);
    ggml_build_forward_expand(g, o);
    float one[D * HEADS], *two = o->data;
    ggml_graph_compute_with_ctx(c, g, 1);
    memcpy(one, two, sizeof one);
    ggml_graph_compute_with_ctx(c, g, 2);
    for (int i = 0; i < D * HEADS; i++)
        if (memcmp(one + i, two + i, 4)) return printf("attention[%d] at 2 threads: got %.9g, want %.9g as at 1 thread\n", i, two[i], one[i]), 1;
    ggml_free(c);
}
