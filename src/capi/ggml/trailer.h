static const size_t GGML_TENSOR_SIZE = sizeof(struct ggml_tensor);

#ifdef __cplusplus
extern "C" {
#endif

// Formats a message as `printf` does, gives it to the abort callback or prints it, and aborts the process.
GGML_NORETURN GGML_ATTRIBUTE_FORMAT(3, 4) GGML_API void ggml_abort(const char *file, int line, const char *fmt, ...);

// Names a tensor as `printf` would, cutting the name at `GGML_MAX_NAME - 1` bytes. Returns the tensor.
GGML_ATTRIBUTE_FORMAT(2, 3) GGML_API struct ggml_tensor *ggml_format_name(struct ggml_tensor *tensor, const char *fmt, ...);

// A source with longer names must find its `ggml_init` even if it never makes a context.
#if GGML_MAX_NAME != 64 && defined(__GNUC__)
__attribute__((used)) static struct ggml_context *(*const ggml_rs_needed_init)(struct ggml_init_params) = ggml_init;
#endif

#ifdef __cplusplus
}
#endif

#ifndef GGML_RS_NO_COMPAT
#include "ggml-compat.h"
#endif
