// The library keeps names as long as this source expects, whatever GGML_MAX_NAME is.

#include "../check.h"

int main(void) {
    char name[GGML_MAX_NAME + 1] = { 0 };
    memset(name, 'n', GGML_MAX_NAME);
    struct ggml_context * ctx = new_context();
    struct ggml_tensor * tensor = ggml_set_name(counting(ctx, 2, 2), name);
    CHECK(strlen(tensor->name) == GGML_MAX_NAME - 1 && tensor->extra == NULL && ggml_get_tensor(ctx, name + 1) == tensor);
    CHECK(strlen(ggml_format_name(tensor, "%s%s", name, name)->name) == GGML_MAX_NAME - 1);
    CHECK(ggml_tensor_overhead() == 32 + sizeof *tensor && threads_work());
    printf("%d\n", GGML_MAX_NAME);
}
