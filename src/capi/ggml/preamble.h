// Tensors, the ops that combine them, and the graphs that order those ops.
//
// A context is an arena that owns tensors and graphs. Calling an op records a node and computes nothing; add the result
// to a graph with `ggml_build_forward_expand`, and run it with ggml-cpu.h or ggml-backend.h. Shapes list the fastest
// dimension first. A mistake aborts with a message, unless the thread has chosen the recoverable mode of ggml-rs.h.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

// Defined by this implementation of ggml only.
#define GGML_RS 1

// What differs between compilers.
#if !defined(GGML_SHARED)
#define GGML_API extern
#elif defined(_WIN32) && !defined(__MINGW32__)
#define GGML_API __declspec(dllimport) extern
#else
#define GGML_API __attribute__((visibility("default"))) extern
#endif

#if defined(__GNUC__)
#define GGML_DEPRECATED(declaration, advice) declaration __attribute__((deprecated(advice)))
#define GGML_ATTRIBUTE_FORMAT(...) __attribute__((format(printf, __VA_ARGS__)))
#else
#define GGML_DEPRECATED(declaration, advice) declaration
#define GGML_ATTRIBUTE_FORMAT(...)
#endif

#if defined(__cplusplus)
#define GGML_NORETURN [[noreturn]]
#define GGML_RESTRICT __restrict
#else
#define GGML_NORETURN _Noreturn
#define GGML_RESTRICT restrict
#endif

// Limits that the library was built with.
#define GGML_MAX_DIMS 4
#define GGML_MAX_SRC 10
#define GGML_MAX_OP_PARAMS 64
#define GGML_MAX_PARAMS 2048
#define GGML_MAX_N_THREADS 512

// The bytes of a tensor's name, with its terminator. It is part of the tensor's layout, so a library that was built with
// another value has another name for `ggml_init`, and does not link.
#if !defined(GGML_MAX_NAME)
#define GGML_MAX_NAME 64
#endif
#if GGML_MAX_NAME != 64
#define GGML_RS_PASTE(start, end) start##end
#define GGML_RS_INIT_FOR(bytes) GGML_RS_PASTE(ggml_init_max_name_, bytes)
#define ggml_init GGML_RS_INIT_FOR(GGML_MAX_NAME)
#endif

#define GGML_DEFAULT_GRAPH_SIZE 2048
#define GGML_DEFAULT_N_THREADS 4

// The alignment of every object in a context.
#define GGML_MEM_ALIGN 16

// The `n_tasks` of a custom op that asks for every thread.
#define GGML_N_TASKS_MAX (-1)

// The `mode` of the rope ops, and the length of their `sections`.
#define GGML_ROPE_TYPE_NORMAL 0
#define GGML_ROPE_TYPE_NEOX 2
#define GGML_ROPE_TYPE_MROPE 8
#define GGML_ROPE_TYPE_VISION 24
#define GGML_ROPE_TYPE_IMROPE 40
#define GGML_MROPE_SECTIONS 4

// For the model files that came before GGUF. They store `ftype + GGML_QNT_VERSION * GGML_QNT_VERSION_FACTOR`.
#define GGML_FILE_MAGIC 0x67676d6c
#define GGML_FILE_VERSION 2
#define GGML_QNT_VERSION 2
#define GGML_QNT_VERSION_FACTOR 1000

#define GGML_EXIT_SUCCESS 0
#define GGML_EXIT_ABORTED 1

// Rounds `size` up to a multiple of `alignment`, which is a power of two.
#define GGML_PAD(size, alignment) (((size) + (alignment) - 1) & ~((alignment) - 1))

// Silence warnings about unused variables.
#define GGML_UNUSED(variable) (void)(variable)
#if defined(__cplusplus)
extern "C++" {
template <typename... Types> char ggml_unused_operands(const Types &...);
}
#define GGML_UNUSED_VARS(...) ((void)sizeof(ggml_unused_operands(__VA_ARGS__)))
#else
#define GGML_UNUSED_VARS(...) ((void)sizeof(((char (*)(int, ...))0)(0, __VA_ARGS__)))
#endif

// End the process through `ggml_abort`, with or without NDEBUG. Programs rely on GGML_ASSERT being a bare `if`.
#define GGML_ABORT(...) ggml_abort(__FILE__, __LINE__, __VA_ARGS__)
#define GGML_ASSERT(condition) if (!(condition)) GGML_ABORT("GGML_ASSERT(%s) failed", #condition)
#if defined(NDEBUG) && defined(__GNUC__)
#define GGML_UNREACHABLE() __builtin_unreachable()
#else
#define GGML_UNREACHABLE() GGML_ABORT("reached code that was marked unreachable")
#endif

// Declare constants for a tensor's `ne` or `nb`: GGML_TENSOR_LOCALS(int64_t, len, t, ne) gives len0 to len3, which are
// 0 if `t` is NULL.
#define GGML_TENSOR_LOCAL_AT(axis, T, stem, t, field) const T stem##axis = (t) ? (t)->field[axis] : 0; (void)stem##axis;
#define GGML_TENSOR_LOCALS_1(...) GGML_TENSOR_LOCAL_AT(0, __VA_ARGS__)
#define GGML_TENSOR_LOCALS_2(...) GGML_TENSOR_LOCALS_1(__VA_ARGS__) GGML_TENSOR_LOCAL_AT(1, __VA_ARGS__)
#define GGML_TENSOR_LOCALS_3(...) GGML_TENSOR_LOCALS_2(__VA_ARGS__) GGML_TENSOR_LOCAL_AT(2, __VA_ARGS__)
#define GGML_TENSOR_LOCALS(...) GGML_TENSOR_LOCALS_3(__VA_ARGS__) GGML_TENSOR_LOCAL_AT(3, __VA_ARGS__)

// The same for variables named `dst` (ne0, nb0, ...), `src0` (ne00, nb00, ...), `src1` and `src2`.
#define GGML_TENSOR_LAYOUT_LOCALS(t, lengths, strides) \
    GGML_TENSOR_LOCALS(int64_t, lengths, t, ne) GGML_TENSOR_LOCALS(size_t, strides, t, nb)
#define GGML_TENSOR_UNARY_OP_LOCALS GGML_TENSOR_LAYOUT_LOCALS(dst, ne, nb) GGML_TENSOR_LAYOUT_LOCALS(src0, ne0, nb0)
#define GGML_TENSOR_BINARY_OP_LOCALS GGML_TENSOR_UNARY_OP_LOCALS GGML_TENSOR_LAYOUT_LOCALS(src1, ne1, nb1)
#define GGML_TENSOR_TERNARY_OP_LOCALS GGML_TENSOR_BINARY_OP_LOCALS GGML_TENSOR_LAYOUT_LOCALS(src2, ne2, nb2)
#define GGML_TENSOR_BINARY_OP_LOCALS01 GGML_TENSOR_LAYOUT_LOCALS(src0, ne0, nb0) GGML_TENSOR_LAYOUT_LOCALS(src1, ne1, nb1)

struct ggml_backend_buffer;
struct ggml_cgraph;
struct ggml_context;
struct ggml_object;
struct ggml_tensor;
struct ggml_threadpool;

typedef struct ggml_tensor *ggml_tensor_t;
typedef struct ggml_threadpool *ggml_threadpool_t;

// Identifies a kind of backend.
typedef uint8_t ggml_guid[16];
typedef ggml_guid *ggml_guid_t;
