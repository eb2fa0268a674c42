// Computes graphs on the CPU, directly or as a backend, and reads and writes single elements of host tensors.

#include "ggml.h"
#include "ggml-backend.h"
