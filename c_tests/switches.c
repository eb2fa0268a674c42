// The environment's switches: the check, the stop at a NaN, the replay and the profile. Each runs in a child, which reads them afresh.

#define _POSIX_C_SOURCE 200809L

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static char text[1 << 16];

static bool file_holds(const char * path, const char * expected) {
    FILE * file = fopen(path, "r");
    CHECK(file);
    text[fread(text, 1, sizeof text - 1, file)] = 0;
    fclose(file);
    return strstr(text, expected);
}

// Whether the square roots of some negative numbers, times a matrix, compute. Standard error goes to errors.txt.
static bool computes_with(const char * variable, const char * value) {
    const pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
        CHECK(setenv(variable, value, 1) == 0 && freopen("errors.txt", "w", stderr));
        setvbuf(stderr, NULL, _IONBF, 0);
        struct ggml_context * ctx = new_context();
        struct ggml_tensor * falling = ggml_set_name(ggml_scale_bias(ctx, counting(ctx, 4, 3), -1, 5), "falling");
        struct ggml_tensor * roots = ggml_set_name(ggml_sqrt(ctx, falling), "roots");
        CHECK(compute(ctx, ggml_set_name(ggml_mul_mat(ctx, counting(ctx, 4, 2), roots), "a \"b\"")) == GGML_STATUS_SUCCESS);
        ggml_free(ctx);
        exit(EXIT_SUCCESS);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    return status == 0;
}

int main(void) {
    CHECK(computes_with("GGML_RS_STOP_AT_NAN", "0") && !file_holds("errors.txt", "NaN"));
    CHECK(!computes_with("GGML_RS_STOP_AT_NAN", "1"));
    CHECK(file_holds("errors.txt", "NaN at [2, 1, 0, 0]") && strstr(text, "roots") && strstr(text, "falling"));
    CHECK(strstr(text, "is finite") && !strstr(text, "MUL_MAT"));

    CHECK(computes_with("GGML_RS_CHECK", "1") && file_holds("errors.txt", "3 steps agreed with the reference path"));

    CHECK(computes_with("GGML_RS_REPLAY", "1") && file_holds("errors.txt", "threads predicts"));

    CHECK(computes_with("GGML_RS_PROFILE", "trace.json"));
    CHECK(file_holds("errors.txt", "GFLOP/s") && strstr(text, "MUL_MAT") && strstr(text, "a trace of 3 steps"));
    CHECK(file_holds("trace.json", "\"name\":\"SQRT\"") && strstr(text, "\"a \\\"b\\\"\""));
    CHECK(computes_with("GGML_RS_PROFILE", "missing/trace.json") && file_holds("errors.txt", "missing/trace.json"));
    CHECK(remove("errors.txt") == 0 && remove("trace.json") == 0);
}
