// A plugin without devices, called NAME, which reads the registry while it is being loaded.

#include "ggml-backend.h"

static const char * name(void * registration) {
    GGML_UNUSED(registration);
    return NAME;
}

static struct {
    int api_version;
    const char * (*slots[5])(void *);
} registration = { 3, { name } };

void * ggml_backend_init(void) {
    return ggml_backend_reg_by_name("CPU") ? &registration : NULL;
}
