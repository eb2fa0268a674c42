// A plugin beside the program is there without a call to load it. One in the working folder needs that call.

#include "../check.h"
#include "ggml-backend.h"

int main(void) {
    CHECK(ggml_backend_reg_count() == 2 && ggml_backend_reg_get(0) == ggml_backend_reg_by_name("Beside"));
    ggml_backend_load_all();
    CHECK(ggml_backend_reg_count() == 3 && ggml_backend_reg_by_name("Working"));
    return 0;
}
