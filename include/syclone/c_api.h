/** @file
 * Syclone's C interface.
 *
 * A call that can fail returns a status, and gives its results through its last parameters, which
 * it leaves alone on failure. Each handle is freed by its own `_destroy`, which accepts null, and
 * in any order: a session outlives its model. Strings end in a zero unless they come with a size.
 *
 * *Options* are a list of "name=value" that ends in null, and may be null themselves. An unknown
 * one is an error.
 */
#ifndef SYCLONE_C_API_H
#define SYCLONE_C_API_H

// NOLINTBEGIN(modernize-*,readability-identifier-naming,performance-enum-size): it is C.
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/** DLPack 1.0's, as <dlpack/dlpack.h> defines it. */
struct DLManagedTensorVersioned;

typedef enum SycloneStatus {
  SYCLONE_OK = 0,
  SYCLONE_ERROR = 1,         /**< Any other cause, such as a wrong option or a null handle. */
  SYCLONE_MODEL_ERROR = 2,   /**< A model cannot be read, or uses what Syclone lacks. */
  SYCLONE_INPUT_ERROR = 3,   /**< A name, a type, a shape or a value does not fit. */
  SYCLONE_DEVICE_ERROR = 4,  /**< A device is absent, or its driver has failed. */
  SYCLONE_OUT_OF_MEMORY = 5, /**< A smaller batch may fit. */
  SYCLONE_NO_CONVERGENCE = 6 /**< An iterative solver has not reached its tolerance. */
} SycloneStatus;

/** The message of this thread's latest failure. It is valid until the next one. */
const char* syclone_last_error(void);

/** Such as "0.1.0". */
const char* syclone_version(void);

/** ONNX's numbers for element types. Its other ones work too, with a byte for each small value. */
enum SycloneDType {
  SYCLONE_FLOAT32 = 1,
  SYCLONE_UINT8 = 2,
  SYCLONE_INT8 = 3,
  SYCLONE_UINT16 = 4,
  SYCLONE_INT16 = 5,
  SYCLONE_INT32 = 6,
  SYCLONE_INT64 = 7,
  SYCLONE_STRING = 8,
  SYCLONE_BOOL = 9,
  SYCLONE_FLOAT16 = 10,
  SYCLONE_FLOAT64 = 11,
  SYCLONE_UINT32 = 12,
  SYCLONE_UINT64 = 13,
  SYCLONE_BFLOAT16 = 16
};

typedef enum SycloneKind {
  SYCLONE_NONE = 0, /**< An absent optional. */
  SYCLONE_TENSOR = 1,
  SYCLONE_SEQUENCE = 2,
  SYCLONE_MAP = 3 /**< One map, or with a matrix of values a sequence of maps with the same keys. */
} SycloneKind;

/** What a model takes or gives. */
typedef struct SycloneValue SycloneValue;

/** Its pointers are valid as long as the value is. A value that is no tensor has just its kind. */
typedef struct SycloneValueInfo {
  SycloneKind kind;
  int32_t dtype;
  size_t rank;
  const int64_t* shape;
  size_t count; /**< Of a tensor's elements, or of the items of a sequence or a map. */
  void* data;   /**< Null unless the elements are numbers on the host, in row-major order. */
} SycloneValueInfo;

/** Views numbers on the host, in row-major order. The caller keeps them alive. */
SycloneStatus syclone_tensor_borrow(void* data, int32_t dtype, const int64_t* shape, size_t rank,
                                    SycloneValue** tensor);

/** Copies a string for each element. `sizes` may be null if they end in zeros. */
SycloneStatus syclone_tensor_of_strings(const char* const* texts, const size_t* sizes,
                                        const int64_t* shape, size_t rank, SycloneValue** tensor);

/** One element of a tensor of strings. It is valid as long as the tensor is. */
SycloneStatus syclone_tensor_string(const SycloneValue* tensor, size_t index, const char** text,
                                    size_t* size);

/** Views a tensor on the CPU or a CUDA device. It takes over `managed`, even if it fails. */
SycloneStatus syclone_tensor_from_dlpack(struct DLManagedTensorVersioned* managed,
                                         SycloneValue** tensor);

/** Shares a tensor's memory until the caller calls the result's deleter. */
SycloneStatus syclone_tensor_to_dlpack(const SycloneValue* tensor,
                                       struct DLManagedTensorVersioned** managed);

/** Makes a row-major copy on "cpu", "cuda:0" or another device. */
SycloneStatus syclone_tensor_copy(const SycloneValue* tensor, const char* device,
                                  SycloneValue** copy);

/** Makes a sequence that shares the memory of these tensors. */
SycloneStatus syclone_sequence_create(const SycloneValue* const* tensors, size_t count,
                                      SycloneValue** sequence);

/** Makes a map from two vectors. The keys are int64 or strings. */
SycloneStatus syclone_map_create(const SycloneValue* keys, const SycloneValue* values,
                                 SycloneValue** map);

SycloneStatus syclone_value_info(const SycloneValue* value, SycloneValueInfo* info);

/** A tensor of a sequence. A map has two items: its keys and its values. */
SycloneStatus syclone_value_item(const SycloneValue* value, size_t index, SycloneValue** item);

void syclone_value_destroy(SycloneValue* value);

/** An ONNX model that is not yet bound to a device. */
typedef struct SycloneModel SycloneModel;

/** An input or an output. */
typedef struct SyclonePort {
  const char* name;
  SycloneKind kind;
  int32_t dtype;        /**< For a map, that of its values. */
  int32_t rank;         /**< -1 if that is open. */
  const int64_t* shape; /**< -1 for a size that is open. */
} SyclonePort;

/** Reads a file, and maps its external data from the same folder. */
SycloneStatus syclone_model_load(const char* path, SycloneModel** model);

/** Reads a serialised model that holds all its data. */
SycloneStatus syclone_model_parse(const void* bytes, size_t size, SycloneModel** model);

/** Lists what a run must be fed. The list is valid as long as the model is. */
SycloneStatus syclone_model_inputs(const SycloneModel* model, const SyclonePort** ports,
                                   size_t* count);

/** Lists what a run can give. The list is valid as long as the model is. */
SycloneStatus syclone_model_outputs(const SycloneModel* model, const SyclonePort** ports,
                                    size_t* count);

void syclone_model_destroy(SycloneModel* model);

/** A value for an input. */
typedef struct SycloneFeed {
  const char* name;
  const SycloneValue* value;
} SycloneFeed;

/** A model compiled for one device. Any number of threads may run it at once. */
typedef struct SycloneSession SycloneSession;

/** Outputs that stay on the device and feed the next run, such as a KV cache. */
typedef struct SycloneState SycloneState;

/** The options are `device`, `threads`, `precision` and `tuning_cache`. */
SycloneStatus syclone_session_create(const SycloneModel* model, const char* const* options,
                                     SycloneSession** session);

/**
 * Puts a new value into `results` for each of the `count` outputs in `names`. With null for
 * `names`, they are the model's first ones. They lie on the session's device if any feed does, and
 * else on the host. `state` may be null.
 */
SycloneStatus syclone_session_run(const SycloneSession* session, const SycloneFeed* feeds,
                                  size_t feed_count, SycloneState* state, const char* const* names,
                                  size_t count, SycloneValue** results);

void syclone_session_destroy(SycloneSession* session);

/** Each of `outputs` feeds the one of `inputs` at its position. One run at a time may use a state.
 */
SycloneStatus syclone_state_create(const SycloneSession* session, const char* const* outputs,
                                   const char* const* inputs, size_t count, SycloneState** state);

/** Forgets what it keeps, so that the next run starts anew. */
SycloneStatus syclone_state_reset(SycloneState* state);

/** Drops the last `count` positions of its caches. */
SycloneStatus syclone_state_rewind(SycloneState* state, int64_t count);

void syclone_state_destroy(SycloneState* state);

/** Continues sequences of tokens with a decoder that has a cache. */
typedef struct SycloneGenerator SycloneGenerator;

/** Sequences that are being continued. */
typedef struct SycloneGeneration SycloneGeneration;

/** The options are those of a session, and `max_length`. */
SycloneStatus syclone_generator_create(const SycloneModel* decoder, const char* const* options,
                                       SycloneGenerator** generator);

/**
 * `tokens` holds the `count` prompts one after the other, and `lengths` their lengths. `context`
 * has the decoder's other inputs, such as an encoder's states. The options are `max_new_tokens`,
 * `temperature`, `top_k`, `top_p`, `repetition_penalty`, `seed`, and `stop`, which lists tokens
 * with commas between them.
 */
SycloneStatus syclone_generator_start(const SycloneGenerator* generator, const int64_t* tokens,
                                      const size_t* lengths, size_t count,
                                      const SycloneFeed* context, size_t context_count,
                                      const char* const* options, SycloneGeneration** generation);

/** Gives each sequence's next token, or -1 if it has ended, and how many of them have not. */
SycloneStatus syclone_generation_next(SycloneGeneration* generation, int64_t* tokens,
                                      size_t* running);

void syclone_generation_destroy(SycloneGeneration* generation);
void syclone_generator_destroy(SycloneGenerator* generator);

/** Trains a model's weights. One thread at a time may call it. */
typedef struct SycloneTrainer SycloneTrainer;

/**
 * The options are those of a session, and `loss`, `output`, `class_axis`, `clip_norm`,
 * `accumulate`, `seed`, `batch_statistics`, `distributed`, `memory_limit`, and `frozen` and
 * `trainable`, which may be repeated. `optimizer` is `adamw`, with `lr`, `weight_decay`, `beta1`,
 * `beta2` and `eps`, or `sgd`, with `lr`, `weight_decay`, `momentum` and `nesterov`.
 */
SycloneStatus syclone_trainer_create(const SycloneModel* model, const char* const* options,
                                     SycloneTrainer** trainer);

/** Gives the loss before the update. `labels` is null for a loss that the model computes itself. */
SycloneStatus syclone_trainer_step(SycloneTrainer* trainer, const SycloneFeed* feeds,
                                   size_t feed_count, const SycloneValue* labels, double* loss);

/** Gives the loss with dropout off, and changes nothing. */
SycloneStatus syclone_trainer_evaluate(SycloneTrainer* trainer, const SycloneFeed* feeds,
                                       size_t feed_count, const SycloneValue* labels, double* loss);

/** Writes the model with the present weights, as ONNX. */
SycloneStatus syclone_trainer_save(const SycloneTrainer* trainer, const char* path);

/** Writes all that the next steps depend on, whole or not at all. */
SycloneStatus syclone_trainer_save_checkpoint(const SycloneTrainer* trainer, const char* path);

SycloneStatus syclone_trainer_load_checkpoint(SycloneTrainer* trainer, const char* path);

void syclone_trainer_destroy(SycloneTrainer* trainer);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*,readability-identifier-naming,performance-enum-size)

#endif
