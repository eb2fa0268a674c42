// What ggml-rs adds to ggml. A program that calls these functions no longer runs on upstream's library.

#include "ggml.h"
#include "ggml-backend.h"
