// Reads and writes GGUF files: typed key-value pairs, then a table of tensors, then the tensors' data.

#include "ggml.h"

#define GGUF_MAGIC "GGUF"
#define GGUF_VERSION 3

// Tensor data is aligned to the value of this key, or without it to the default.
#define GGUF_KEY_GENERAL_ALIGNMENT "general.alignment"
#define GGUF_DEFAULT_ALIGNMENT 32

struct gguf_context;
