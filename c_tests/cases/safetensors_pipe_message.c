// A whole, valid safetensors file through a pipe loads.
#define _GNU_SOURCE
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "ggml.h"
#include "ggml-cpu.h"
#include <unistd.h>
#include "ggml-rs.h"
int main(void) {
    const char *json = "{\"a\":{\"dtype\":\"F32\",\"shape\":[1],\"data_offsets\":[0,4]}}";
    unsigned long long n = strlen(json); int p[2]; char path[32];
    pipe(p), write(p[1], &n, 8), write(p[1], json, n), write(p[1], "\0\0\0", 4), close(p[1]);
    sprintf(path, "/dev/fd/%d", p[0]);
    ggml_rs_set_recoverable(true);
    struct ggml_context *loaded = ggml_rs_load_safetensors(path, NULL, NULL, NULL).ctx;
    if (!loaded) return printf("got \"%s\", want a load\n", ggml_rs_last_error_message()), 1;
    ggml_free(loaded);
}
