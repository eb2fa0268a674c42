// Bodies of the variadic exports, which stable Rust cannot define. Each formats its text and hands it to Rust.

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

// A DLL hides whatever it does not list.
#if defined(_WIN32)
#define HIDDEN
#else
#define HIDDEN __attribute__((visibility("hidden")))
#endif

struct ggml_tensor;
typedef void (*log_callback)(int level, const char *text, void *user_data);

struct ggml_tensor *ggml_set_name(struct ggml_tensor *tensor, const char *name);
void ggml_log_get(log_callback *callback, void **user_data);
_Noreturn void ggml_rs_fatal(const char *message);

HIDDEN _Noreturn void ggml_rs_abort_body(const char *file, int line, const char *format, ...) {
    char message[4096] = "";
    int used = snprintf(message, sizeof message / 2, "%.2000s:%d: ", file ? file : "?", line);
    va_list args;
    va_start(args, format);
    vsnprintf(message + used, sizeof message - used, format ? format : "", args);
    va_end(args);
    ggml_rs_fatal(message);
}

// The name is built apart from the tensor, whose old name may be among the arguments.
HIDDEN struct ggml_tensor *ggml_rs_format_name_body(struct ggml_tensor *tensor, const char *format, ...) {
    char name[GGML_MAX_NAME] = "";
    if (format) {
        va_list args;
        va_start(args, format);
        vsnprintf(name, sizeof name, format, args);
        va_end(args);
    }
    return ggml_set_name(tensor, format ? name : NULL);
}

#if defined(__GNUC__)
// Also when the callback throws, which MSVC has no attribute for.
#define FREED_AT_END __attribute__((cleanup(release)))
#else
#define FREED_AT_END
#endif

static void release(char **text) {
    free(*text);
    *text = NULL;
}

HIDDEN void ggml_rs_log_body(int level, const char *format, ...) {
    if (!format) {
        return;
    }
    char start[512] = "";
    va_list args;
    va_start(args, format);
    int length = vsnprintf(start, sizeof start, format, args);
    va_end(args);

    // Without memory, the start of the text has to do.
    FREED_AT_END char *whole = length >= (int) sizeof start ? malloc((size_t) length + 1) : NULL;
    if (whole) {
        va_start(args, format);
        vsnprintf(whole, (size_t) length + 1, format, args);
        va_end(args);
    }
    log_callback callback;
    void *user_data;
    ggml_log_get(&callback, &user_data);
    callback(level, whole ? whole : start, user_data);
    release(&whole);
}
