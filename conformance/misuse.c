// How does a ggml library behave under mistakes, damaged files and demanding use?
//
//   cc -std=c11 -O1 -pthread -I<include> misuse.c -L<lib> -lggml -lggml-base -lggml-cpu -lm -o misuse
//   LD_LIBRARY_PATH=<lib> ./misuse [case]
//
// Each case runs in its own process and prints "name, expectation, verdict, detail" separated by tabs:
//
//   ok      valid use gave the right result, or bad use was stopped with a message holding the key facts
//   vague   the library stopped, but its message lacks the facts (or it declined valid use)
//   crash   a fault signal, a corrupted heap, or the end of the process during valid use
//   silent  the library carried on with bad input, or gave a wrong result
//   hang    no answer within the time limit
//
// A refusal may come at any step from building a tensor to computing it, by return value or by abort.
// Exit status: 0 if every case is ok, 1 if not, 2 if the program itself could not run.

#define _GNU_SOURCE

#include "misuse/blocks.h"
#include "misuse/files.h"

// ---------------------------------------------------------------- programmer mistakes

static outcome add_shapes(void) {
    context *ctx = new_context(MIB);
    return compute(ctx, ggml_add(ctx, filled(ctx, 53, 2, 1, 1), filled(ctx, 37, 2, 1, 1)), 1);
}

static outcome mul_mat_shapes(void) {
    context *ctx = new_context(MIB);
    return compute(ctx, ggml_mul_mat(ctx, filled(ctx, 53, 2, 1, 1), filled(ctx, 37, 2, 1, 1)), 1);
}

static outcome concat_shapes(void) {
    context *ctx = new_context(MIB);
    return compute(ctx, ggml_concat(ctx, filled(ctx, 53, 2, 1, 1), filled(ctx, 37, 2, 1, 1), 1), 1);
}

static outcome reshape_count(void) {
    context *ctx = new_context(MIB);
    return compute(ctx, ggml_reshape_2d(ctx, filled(ctx, 53, 1, 1, 1), 37, 2), 1);
}

static outcome pool_full_tensor(void) {
    return created(ggml_new_tensor_1d(new_context(4096), GGML_TYPE_F32, 5000));
}

static outcome pool_full_graph(void) {
    return created(ggml_new_graph(new_context(4096)));
}

static outcome graph_too_small(void) {
    context *ctx = new_context(MIB);
    tensor  *t   = filled(ctx, 4, 1, 1, 1);
    for (int i = 0; i < 20; i++) {
        t = ggml_neg(ctx, t);
    }
    return compute_in(ctx, ggml_new_graph_custom(ctx, 13, false), t, 1);
}

static outcome use_view(int64_t length, size_t offset) {
    context *ctx  = new_context(MIB);
    tensor  *view = ggml_view_1d(ctx, filled(ctx, 37, 1, 1, 1), length, offset);
    return view ? compute(ctx, ggml_cont(ctx, view), 1) : DECLINED;
}

static outcome view_past_end(void)     { return use_view(53, 0); }
static outcome view_before_start(void) { return use_view(8, (size_t) -16); }

static outcome dim_negative(void) {
    return created(ggml_new_tensor_2d(new_context_without_data(), GGML_TYPE_F32, 5, -37));
}

// The element count fits in 64 bits; the byte count does not.
static outcome dim_overflow(void) {
    return created(ggml_new_tensor_2d(new_context(MIB), GGML_TYPE_F32, INT64_C(1) << 31, INT64_C(1) << 31));
}

static outcome get_rows_index(void) {
    context *ctx = new_context(MIB);
    return compute(ctx, ggml_get_rows(ctx, filled(ctx, 8, 37, 1, 1), one_index(ctx, 53)), 1);
}

static outcome set_rows_index(void) {
    context *ctx = new_context(MIB);
    return compute(ctx, ggml_set_rows(ctx, filled(ctx, 8, 37, 1, 1), filled(ctx, 8, 1, 1, 2), one_index(ctx, 53)), 1);
}

static tensor *pick_expert(context *ctx, int32_t id) {
    return ggml_mul_mat_id(ctx, filled(ctx, 8, 4, 37, 1), filled(ctx, 8, 1, 1, 1), one_index(ctx, id));
}

static outcome mul_mat_id_index(void) {
    context *ctx = new_context(MIB);
    return compute(ctx, pick_expert(ctx, 53), 1);
}

static outcome compute_without_data(void) {
    context *ctx = new_context_without_data();
    tensor  *a   = ggml_set_name(ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 8), "weights");
    return compute(ctx, ggml_set_name(ggml_add(ctx, a, a), "total"), 1);
}

static outcome null_tensor(void) {
    context *ctx = new_context(MIB);
    return compute(ctx, ggml_add(ctx, filled(ctx, 8, 1, 1, 1), ggml_get_tensor(ctx, "misspelt")), 1);
}

static outcome type_unknown(void) { return created(ggml_new_tensor_1d(new_context(MIB), (enum ggml_type) 77, 32)); }
static outcome type_removed(void) { return created(ggml_new_tensor_1d(new_context(MIB), (enum ggml_type) 31, 32)); }

static outcome quant_row_length(void) {
    context *ctx     = new_context(MIB);
    tensor  *weights = ggml_new_tensor_2d(ctx, GGML_TYPE_Q4_0, 53, 4);
    if (!weights) {
        return DECLINED;
    }
    memset(weights->data, 0, ggml_nbytes(weights));
    return compute(ctx, ggml_mul_mat(ctx, weights, filled(ctx, 53, 1, 1, 1)), 1);
}

// The two setters return nothing, so only an abort can refuse them.
static outcome tensor_set_past_end(void) {
    static const float values[53];
    context *ctx = new_context_without_data();
    tensor  *t   = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 37);
    ggml_backend_alloc_ctx_tensors(ctx, ggml_backend_cpu_init());
    ggml_backend_tensor_set(t, values, 0, sizeof values);
    return COMPLETED;
}

static outcome set_f32_past_end(void) {
    ggml_set_f32_1d(filled(new_context(MIB), 37, 1, 1, 1), 53, 2);
    return COMPLETED;
}

static outcome work_buffer_missing(void) {
    context *ctx = new_context(MIB);
    graph   *g   = ggml_new_graph(ctx);
    ggml_build_forward_expand(g, ggml_soft_max(ctx, filled(ctx, 64, 4, 1, 1)));
    struct ggml_cplan plan = ggml_graph_plan(g, 1, NULL);
    if (plan.work_size == 0) {
        plan.work_size = KIB;  // keep it a mistake for a library that needs no work buffer here
    }
    return ggml_graph_compute(g, &plan) == GGML_STATUS_SUCCESS ? COMPLETED : DECLINED;
}

// A thread count is a wish: below one it selects the default, and an absurd one can be reduced.
static outcome threads_zero(void)     { return product(0, 1); }
static outcome threads_negative(void) { return product(-1, 1); }
static outcome threads_huge(void)     { return product(10000, 1); }

// ---------------------------------------------------------------- demanding but valid use

typedef struct {
    pthread_t thread;
    float     value;
    outcome   result;
} job;

static void *build_long_chain(void *arg) {
    enum { N = 200000 };
    context *ctx = new_context(N * (ggml_tensor_overhead() + 64) + ggml_graph_overhead_custom(N, false) + MIB);
    tensor  *one = filled(ctx, 1, 1, 1, 1);
    tensor  *sum = filled(ctx, 1, 1, 1, 0);
    for (int i = 0; i < N; i++) {
        sum = ggml_add(ctx, sum, one);
    }
    outcome o = compute_in(ctx, ggml_new_graph_custom(ctx, N, false), sum, 1);
    ((job *) arg)->result = o == COMPLETED ? all_equal(sum, N) : o;
    return NULL;
}

static outcome long_chain_small_stack(void) {
    job            j;
    pthread_attr_t attr;
    pthread_attr_init(&attr);
    pthread_attr_setstacksize(&attr, 256 * KIB);
    require(pthread_create(&j.thread, &attr, build_long_chain, &j) == 0, "pthread_create");
    pthread_join(j.thread, NULL);
    return j.result;
}

static void *repeat_product(void *arg) {
    job *j = arg;
    for (int i = 0; i < 10 && j->result == COMPLETED; i++) {
        j->result = product(1 + i % 2, j->value + i);
    }
    return NULL;
}

static outcome concurrent_contexts(void) {
    job     jobs[6];
    outcome o = COMPLETED;
    for (size_t i = 0; i < COUNT(jobs); i++) {
        jobs[i] = (job) { .value = 100.0f * i, .result = COMPLETED };
        require(pthread_create(&jobs[i].thread, NULL, repeat_product, &jobs[i]) == 0, "pthread_create");
    }
    for (size_t i = 0; i < COUNT(jobs); i++) {
        pthread_join(jobs[i].thread, NULL);
        o = o == COMPLETED ? jobs[i].result : o;
    }
    return o;
}

static outcome more_threads_than_cores(void) {
    return product((int) sysconf(_SC_NPROCESSORS_ONLN) + 30, 1);
}

// What Python's multiprocessing and pre-forking servers do.
static outcome compute_after_fork(void) {
    outcome o = product(2, 1);
    if (o != COMPLETED) {
        return o;
    }
    pid_t pid = fork();
    require(pid >= 0, "fork");
    if (pid == 0) {
        alarm(TIME_LIMIT_S);
        _exit(product(2, 3));
    }
    alarm(TIME_LIMIT_S + 1);  // outlast the child, so as to collect it
    int status;
    require(waitpid(pid, &status, 0) == pid, "waitpid");
    if (WIFSIGNALED(status)) {
        raise(WTERMSIG(status));
    }
    return WEXITSTATUS(status) == COMPLETED ? product(2, 5) : (outcome) WEXITSTATUS(status);
}

static outcome empty_through_ops(void) {
    context *ctx  = new_context(8 * MIB);
    tensor  *e    = filled(ctx, 32, 0, 1, 0);
    tensor  *full = filled(ctx, 32, 3, 1, 2);
    tensor  *none = ggml_new_tensor_1d(ctx, GGML_TYPE_I32, 0);
    tensor  *empty[] = {
        ggml_add(ctx, e, e),          ggml_mul(ctx, e, e),          ggml_scale(ctx, e, 2),
        ggml_silu(ctx, e),            ggml_gelu(ctx, e),            ggml_sqr(ctx, e),
        ggml_norm(ctx, e, 1e-5f),     ggml_rms_norm(ctx, e, 1e-5f), ggml_soft_max(ctx, e),
        ggml_sum_rows(ctx, e),        ggml_mean(ctx, e),            ggml_argmax(ctx, e),
        ggml_mul_mat(ctx, full, e),   ggml_concat(ctx, e, e, 0),    ggml_get_rows(ctx, full, none),
        ggml_reshape_2d(ctx, e, 8, 0), ggml_cast(ctx, e, GGML_TYPE_F16), ggml_cont(ctx, ggml_transpose(ctx, e)),
    };
    outcome o = COMPLETED;
    for (size_t i = 0; i < COUNT(empty) && o == COMPLETED; i++) {
        o = compute(ctx, empty[i], 2);
        o = o == COMPLETED && ggml_nelements(empty[i]) != 0 ? WRONG : o;
    }
    o = o == COMPLETED ? computes_to(ctx, ggml_set_f32(ggml_sum(ctx, e), 9), 2, 0) : o;
    o = o == COMPLETED ? computes_to(ctx, ggml_concat(ctx, e, full, 1), 2, 2) : o;
    return o == COMPLETED ? computes_to(ctx, ggml_set_rows(ctx, full, e, none), 2, 2) : o;
}

// A view of no elements touches no memory, so its offset may lie anywhere. Existing programs rely on this.
static outcome empty_view_past_end(void) {
    context *ctx   = new_context(MIB);
    tensor  *empty = filled(ctx, 0, 1, 1, 0);
    tensor  *view  = ggml_view_1d(ctx, filled(ctx, 5, 1, 1, 1), 0, 1000);
    tensor  *from  = ggml_view_1d(ctx, empty, 0, 1000);
    tensor  *to    = ggml_view_1d(ctx, empty, 0, 1000);
    if (!view || !from || !to) {
        return DECLINED;
    }
    return ggml_nelements(view) == 0 ? compute(ctx, ggml_cpy(ctx, from, to), 4) : WRONG;
}

// ggml.h: an id of -1 skips the slot and zeroes the row.
static outcome mul_mat_id_skip(void) {
    context *ctx = new_context(MIB);
    return computes_to(ctx, ggml_set_f32(pick_expert(ctx, -1), 9), 1, 0);
}

// Only the last row is touched, so this costs address space and hardly any memory.
static outcome above_2_31_elements(void) {
    const int32_t width = 1024, last = (1 << 21) + 4;
    context *ctx = new_context(4 * GIB + 4 * MIB);
    tensor  *big = ctx ? ggml_new_tensor_2d(ctx, GGML_TYPE_F16, width, last + 1) : NULL;
    if (!big) {
        return DECLINED;
    }
    tensor *index   = one_index(ctx, last);
    tensor *written = ggml_set_rows(ctx, big, filled(ctx, width, 1, 1, 3), index);
    outcome o       = computes_to(ctx, ggml_get_rows(ctx, written, index), 2, 3);
    const ggml_fp16_t *values = big->data;
    const int64_t      n      = (int64_t) width * (last + 1);
    return o == COMPLETED && (ggml_nelements(big) != n || ggml_fp16_to_fp32(values[n - 1]) != 3) ? WRONG : o;
}

static outcome same_bits(tensor *(*build)(context *)) {
    static const int thread_counts[] = { 1, 2, 3, 8 };
    const tensor *first = NULL;
    for (size_t i = 0; i < COUNT(thread_counts); i++) {
        context *ctx    = new_context(16 * MIB);
        tensor  *result = build(ctx);
        if (compute(ctx, result, thread_counts[i]) != COMPLETED) {
            return DECLINED;
        }
        first = first ? first : result;
        for (int64_t k = 0; k < ggml_nelements(result); k++) {
            const float *a = floats(first) + k, *b = floats(result) + k;
            if (!isfinite(*b) || memcmp(a, b, sizeof *a) != 0) {
                fprintf(stderr, "element %lld: %.9g on 1 thread, %.9g on %d\n", (long long) k, *a, *b, thread_counts[i]);
                return WRONG;
            }
        }
    }
    return COMPLETED;
}

static tensor *dense_layers(context *ctx) {
    tensor *x = ggml_rms_norm(ctx, noise(ctx, 256, 19, 1, 1), 1e-5f);
    x = ggml_silu(ctx, ggml_mul_mat(ctx, ggml_cast(ctx, noise(ctx, 256, 128, 1, 2), GGML_TYPE_Q4_0), x));
    x = ggml_gelu(ctx, ggml_mul_mat(ctx, ggml_cast(ctx, noise(ctx, 128, 96, 1, 3), GGML_TYPE_F16), x));
    x = ggml_norm(ctx, ggml_mul_mat(ctx, noise(ctx, 96, 67, 1, 4), x), 1e-5f);
    return ggml_add(ctx, ggml_soft_max(ctx, x), ggml_mean(ctx, x));
}

// One query against 1024 cached tokens: the step that generates a token.
static tensor *attention_step(context *ctx) {
    tensor *k = ggml_cast(ctx, noise(ctx, 64, 1024, 2, 2), GGML_TYPE_F16);
    tensor *v = ggml_cast(ctx, noise(ctx, 64, 1024, 2, 3), GGML_TYPE_F16);
    return ggml_flash_attn_ext(ctx, noise(ctx, 64, 1, 2, 1), k, v, NULL, 0.125f, 0, 0);
}

static outcome same_bits_dense(void)     { return same_bits(dense_layers); }
static outcome same_bits_attention(void) { return same_bits(attention_step); }

// ---------------------------------------------------------------- the table

// A refusal must mention every fact. A fact lists alternatives separated by '|'. Words match in any case and
// inside longer words; numbers match only whole.
typedef struct {
    const char *name;
    outcome   (*run)(void);
    bool        refuses;
    const char *facts[3];
} test_case;

#define WORKS(f)        { #f, f, false, { NULL } }
#define REFUSES(f, ...) { #f, f, true, { __VA_ARGS__ } }

#define ENDS_EARLY "truncat|end of|eof|ends|short|small|incomplete|remain|left|past|beyond|exceed|only"

static const test_case cases[] = {
    REFUSES(add_shapes,           "add", "53", "37"),
    REFUSES(mul_mat_shapes,       "mul_mat|matmul", "53", "37"),
    REFUSES(concat_shapes,        "concat", "53", "37"),
    REFUSES(reshape_count,        "reshape", "53", "37|74"),
    REFUSES(pool_full_tensor,     "memory|pool|space|context", "4096"),
    REFUSES(pool_full_graph,      "memory|pool|space|context", "4096"),
    REFUSES(graph_too_small,      "graph", "13"),
    REFUSES(view_past_end,        "view", "53|212", "37|148"),
    REFUSES(view_before_start,    "view", "-16|18446744073709551600|overflow|negative"),
    REFUSES(dim_negative,         "-37"),
    REFUSES(dim_overflow,         "2147483648|overflow|too large|too big"),
    REFUSES(get_rows_index,       "get_rows", "53", "37|36"),
    REFUSES(set_rows_index,       "set_rows", "53", "37|36"),
    REFUSES(mul_mat_id_index,     "mul_mat_id", "53", "37|36"),
    REFUSES(compute_without_data, "data|alloc", "weights|total|add"),
    REFUSES(null_tensor,          "add", "null"),
    REFUSES(type_unknown,         "type", "77"),
    REFUSES(type_removed,         "type", "31|q4_0_4_4"),
    REFUSES(quant_row_length,     "53", "32|block"),
    REFUSES(tensor_set_past_end,  "212", "148"),
    REFUSES(set_f32_past_end,     "53", "37|36"),
    REFUSES(work_buffer_missing,  "work"),
    WORKS(threads_zero),
    WORKS(threads_negative),
    WORKS(threads_huge),

    WORKS(gguf_valid),
    REFUSES(gguf_empty_file,      "empty|0 bytes|" ENDS_EARLY),
    REFUSES(gguf_cut_header,      ENDS_EARLY),
    REFUSES(gguf_cut_metadata,    ENDS_EARLY),
    REFUSES(gguf_cut_tensor_info, ENDS_EARLY),
    REFUSES(gguf_cut_data,        ENDS_EARLY),
    REFUSES(gguf_tensor_count,    "tensor", "1000003"),
    REFUSES(gguf_array_length,    "demo.layers|1000003"),
    REFUSES(gguf_tensor_size,     "blk.b|8000000000|32000000000|32000000032|" ENDS_EARLY),
    REFUSES(gguf_alignment,       "align", "37"),
    REFUSES(gguf_duplicate_name,  "blk.a"),
    REFUSES(gguf_directory,       "directory|regular file|not a file"),
    REFUSES(gguf_wrong_type,      "demo.title", "str", "u32|uint32"),
    REFUSES(gguf_write_fails,     "writ|" MODEL_FILE),

    WORKS(long_chain_small_stack),
    WORKS(concurrent_contexts),
    WORKS(more_threads_than_cores),
    WORKS(compute_after_fork),
    WORKS(empty_through_ops),
    WORKS(empty_view_past_end),
    WORKS(mul_mat_id_skip),
    WORKS(above_2_31_elements),
    WORKS(same_bits_dense),
    WORKS(same_bits_attention),
};

// ---------------------------------------------------------------- judging

// Reads the child's stderr as one line, without source locations: their paths and line numbers are not facts.
static void read_message(char *message, size_t capacity) {
    FILE *log = fopen(LOG_FILE, "r");
    require(log, LOG_FILE);
    char   word[512];
    size_t length = 0;
    message[0] = '\0';
    while (fscanf(log, "%511s", word) == 1 && length + strlen(word) + 2 < capacity) {
        if (!strstr(word, ".c:") && !strstr(word, ".cpp:") && !strstr(word, ".h:") && !strstr(word, ".rs:")) {
            length += sprintf(message + length, "%s%s", length ? " " : "", word);
        }
    }
    fclose(log);
}

static bool is_digit(char c) {
    return isdigit((unsigned char) c);
}

static bool mentions(const char *message, const char *fact) {
    while (*fact) {
        size_t n = strcspn(fact, "|");
        for (const char *p = message; *p; p++) {
            if (strncasecmp(p, fact, n) == 0 && !(is_digit(fact[0]) && p > message && is_digit(p[-1])) &&
                !(is_digit(fact[n - 1]) && is_digit(p[n]))) {
                return true;
            }
        }
        fact += n + (fact[n] == '|');
    }
    return false;
}

// Returns the verdict, and in `how` the way the child ended.
static const char *judge(const test_case *c, int status, const char *message, const char **how) {
    const int sig  = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    const int code = sig ? -1 : WEXITSTATUS(status);

    if (sig == SIGALRM) {
        *how = "timed out";
        return "hang";
    }
    if (code == WRONG) {
        *how = "wrong result";
        return "silent";
    }
    if (code == COMPLETED) {
        *how = c->refuses ? "carried on" : "right result";
        return c->refuses ? "silent" : "ok";
    }
    *how = sig ? strsignal(sig) : code == DECLINED ? "returned failure" : "called exit";
    if (code != DECLINED && (sig != SIGABRT || !c->refuses || mentions(message, "free():|malloc():|double free"))) {
        return "crash";
    }
    bool informative = c->refuses;
    for (size_t i = 0; i < COUNT(c->facts) && c->facts[i]; i++) {
        informative = informative && mentions(message, c->facts[i]);
    }
    return informative ? "ok" : "vague";
}

static int run_in_child(const test_case *c) {
    fflush(NULL);
    pid_t pid = fork();
    require(pid >= 0, "fork");
    if (pid == 0) {
        int log = open(LOG_FILE, O_WRONLY | O_CREAT | O_TRUNC, 0600);
        require(log >= 0 && dup2(log, STDERR_FILENO) >= 0, LOG_FILE);
        require(freopen("/dev/null", "w", stdout), "/dev/null");
        require(setpgid(0, 0) == 0, "setpgid");
        limit(RLIMIT_AS, ADDRESS_SPACE);
        limit(RLIMIT_FSIZE, MIB);
        limit(RLIMIT_CORE, 0);
        setenv("GGML_NO_BACKTRACE", "1", 1);
        setenv("RUST_BACKTRACE", "0", 1);
        alarm(TIME_LIMIT_S);
        _exit(c->run());
    }
    // End whatever the child left in its process group before its id is released.
    siginfo_t info;
    int       status;
    require(waitid(P_PID, pid, &info, WEXITED | WNOWAIT) == 0, "waitid");
    kill(-pid, SIGKILL);
    require(waitpid(pid, &status, 0) == pid, "waitpid");
    return status;
}

int main(int argc, char **argv) {
    const char *tmp = getenv("TMPDIR");
    char scratch[]  = "ggml-misuse-XXXXXX";
    if (argc > 2) {
        fprintf(stderr, "usage: %s [case]\n", argv[0]);
        return 2;
    }
    if (chdir(tmp ? tmp : "/tmp") != 0 || !mkdtemp(scratch) || chdir(scratch) != 0) {
        perror("scratch directory");
        return 2;
    }

    int  passed = 0, failed = 0;
    bool broken = false;
    for (const test_case *c = cases; c < cases + COUNT(cases) && !broken; c++) {
        if (argc == 2 && strcmp(argv[1], c->name) != 0) {
            continue;
        }
        const int status = run_in_child(c);
        char      message[4096];
        read_message(message, sizeof message);
        broken = WIFEXITED(status) && WEXITSTATUS(status) == BROKEN;
        if (broken) {
            fprintf(stderr, "%s could not be set up: %s\n", c->name, message);
            continue;
        }
        const char *how;
        const char *verdict = judge(c, status, message, &how);
        printf("%s\t%s\t%s\t%s%s%.240s\n", c->name, c->refuses ? "REFUSES" : "WORKS", verdict, how,
               message[0] ? ": " : "", message);
        strcmp(verdict, "ok") == 0 ? passed++ : failed++;
    }

    remove(LOG_FILE);
    remove(MODEL_FILE);
    remove(MODEL_DIR);
    if (chdir("..") == 0) {
        rmdir(scratch);
    }
    if (broken) {
        return 2;
    }
    if (passed + failed == 0) {
        fprintf(stderr, "no case is named '%s'\n", argv[1]);
        return 2;
    }
    printf("%d passed, %d failed\n", passed, failed);
    return failed ? 1 : 0;
}
