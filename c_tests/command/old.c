// Stands for parts of ggml 0.x: its base library, a plugin that says API 3, or a program that uses one of them.
#include <stdio.h>

struct params {
    size_t size;
    void * memory;
    _Bool  no_alloc;
};

void * ggml_init(struct params params);
void * ggml_new_tensor_1d(void * context, int type, long length);
void * ggml_backend_cpu_reg(void);
size_t ggml_backend_reg_count(void);

#if defined(BASE)
void * ggml_init(struct params params) { return params.memory; }
void * ggml_new_tensor_1d(void * context, int type, long length) { return type + length ? context : NULL; }
void   ggml_add1(void) {}
void * ggml_backend_cpu_reg(void) { return "the old CPU backend"; }
#elif defined(PLUGIN)
static struct { int version; void * slots[5]; } registration = { 3, { 0 } };
void * ggml_backend_init(void) { return ggml_init((struct params){ 0 }), &registration; }
#elif defined(PLUGIN_HOST)
int main(void) { printf("%zu backends\n", ggml_backend_reg_count()); }
#elif defined(USES_CPU)
int main(void) { puts(ggml_backend_cpu_reg()); }
#else
int main(void) { ggml_new_tensor_1d(ggml_init((struct params){ 1024, NULL, 0 }), 0, 1), puts("ran"); }
#endif
