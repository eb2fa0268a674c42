// Programs index a matrix with a flat first coordinate. Upstream serves any address inside the tensor.
#include "case.h"

int main(void) {
    struct ggml_context * ctx = context(1, false);
    tensor * t = ggml_new_tensor_2d(ctx, GGML_TYPE_F32, 3, 2);
    for (int i = 0; i < 6; i++) ggml_set_f32_nd(t, i, 0, 0, 0, i);
    if (ggml_get_f32_nd(t, 4, 0, 0, 0) != 4 || ggml_get_i32_nd(t, 2, 1, 0, 0) != 5) FAIL("element_past_its_axis: got other values than 4 and 5");
    ggml_free(ctx);
}
