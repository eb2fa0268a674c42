// Devices, their memory and their backends, the registry that finds them, and the scheduler that splits a graph
// among several.

#include "ggml.h"
#include "ggml-alloc.h"

// Marks the functions of a backend plugin.
#if !defined(GGML_BACKEND_SHARED)
#define GGML_BACKEND_API extern
#elif !defined(_WIN32) || defined(__MINGW32__)
#define GGML_BACKEND_API __attribute__((visibility("default"))) extern
#elif defined(GGML_BACKEND_BUILD)
#define GGML_BACKEND_API __declspec(dllexport) extern
#else
#define GGML_BACKEND_API __declspec(dllimport) extern
#endif

// The most devices that one meta device can join.
#define GGML_BACKEND_META_MAX_DEVICES 16

typedef struct ggml_backend_device *ggml_backend_dev_t;
typedef struct ggml_backend_event *ggml_backend_event_t;
typedef struct ggml_backend_reg *ggml_backend_reg_t;
typedef struct ggml_backend_sched *ggml_backend_sched_t;
typedef void *ggml_backend_graph_plan_t;

// The optional functions of a backend. `ggml_backend_reg_get_proc_address` finds each by its type's name less the `_t`.

// Sets the number of threads that a backend computes with.
typedef void (*ggml_backend_set_n_threads_t)(ggml_backend_t backend, int n_threads);
// Sets the function that a backend polls to learn that it should stop.
typedef void (*ggml_backend_set_abort_callback_t)(ggml_backend_t backend, ggml_abort_callback callback, void *data);
// Lists a device's further buffer types, ending in NULL.
typedef ggml_backend_buffer_type_t *(*ggml_backend_dev_get_extra_bufts_t)(ggml_backend_dev_t device);
// Lists what a backend was built with, ending in an entry whose name is NULL.
typedef struct ggml_backend_feature *(*ggml_backend_get_features_t)(ggml_backend_reg_t reg);
// Makes a buffer type that deals the rows of a matrix out to devices in the given proportions.
typedef ggml_backend_buffer_type_t (*ggml_backend_split_buffer_type_t)(int main_device, const float *proportions);

// Makes a communicator among backends of this process.
typedef void *(*ggml_backend_comm_init_t)(ggml_backend_t *backends, size_t n_backends);
// Carries the messages with which processes set up a communicator. The caller supplies it.
typedef bool (*ggml_backend_comm_bootstrap_callback)(void *data, const void *send, void *receive, size_t size);
// Makes one rank's end of a communicator among processes.
typedef void *(*ggml_backend_comm_init_rank_t)(ggml_backend_t backend, int rank, int n_ranks,
                                               ggml_backend_comm_bootstrap_callback bootstrap, void *data);
// Replaces each backend's tensor with the sum of them all.
typedef bool (*ggml_backend_comm_allreduce_tensor_t)(void *communicator, struct ggml_tensor **tensors);
// Frees a communicator.
typedef void (*ggml_backend_comm_free_t)(void *communicator);
