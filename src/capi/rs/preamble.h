// What ggml-rs adds to ggml. A program that calls these functions no longer runs on upstream's library.

#include "ggml.h"
#include "ggml-backend.h"
#include "ggml-opt.h"

#include <stddef.h>

struct ggml_rs_array;
struct ggml_rs_cache;
struct ggml_rs_checkpoint;
struct ggml_rs_graph;
struct ggml_rs_onnx;
struct ggml_rs_optimizer;

// A bound of a `struct ggml_rs_range` that is left out, and the initializer of a range that takes everything.
#define GGML_RS_OMIT INT64_MIN
#define GGML_RS_ALL { GGML_RS_OMIT, GGML_RS_OMIT, 1 }
