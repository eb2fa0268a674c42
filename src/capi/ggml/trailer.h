static const size_t GGML_TENSOR_SIZE = sizeof(struct ggml_tensor);

#ifdef __cplusplus
extern "C" {
#endif

// Formats a message as `printf` does, gives it to the abort callback or prints it, and aborts the process.
GGML_NORETURN GGML_ATTRIBUTE_FORMAT(3, 4) GGML_API void ggml_abort(const char *file, int line, const char *fmt, ...);

// Names a tensor as `printf` would, cutting the name at `GGML_MAX_NAME - 1` bytes. Returns the tensor.
GGML_ATTRIBUTE_FORMAT(2, 3) GGML_API struct ggml_tensor *ggml_format_name(struct ggml_tensor *tensor, const char *fmt, ...);

#ifdef __cplusplus
}
#endif

#ifndef GGML_RS_NO_COMPAT
#include "ggml-compat.h"
#endif
