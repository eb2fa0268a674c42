// Places tensors in backend buffers: one by one, a context at a time, or a graph at a time with memory reused.

#include "ggml.h"

typedef struct ggml_backend *ggml_backend_t;
typedef struct ggml_backend_buffer *ggml_backend_buffer_t;
typedef struct ggml_backend_buffer_type *ggml_backend_buffer_type_t;
typedef struct ggml_gallocr *ggml_gallocr_t;
