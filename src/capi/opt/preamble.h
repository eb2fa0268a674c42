// Training: datasets, losses, and loops that run AdamW or SGD on a backend scheduler.

#include "ggml.h"
#include "ggml-backend.h"

typedef struct ggml_opt_context *ggml_opt_context_t;
typedef struct ggml_opt_dataset *ggml_opt_dataset_t;
typedef struct ggml_opt_result *ggml_opt_result_t;
