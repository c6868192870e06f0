// Runs a model on an input of ones, and prints its first output:
//
//     cc classify.c $(pkg-config --cflags --libs syclone) -o classify
//     ./classify ../shapes.onnx device=cpu
#include <stdio.h>
#include <stdlib.h>
#include <syclone/c_api.h>

static void check(SycloneStatus status) {
  if (status == SYCLONE_OK) return;
  fprintf(stderr, "%s\n", syclone_last_error());
  exit(status);
}

int main(int argc, char** argv) {
  if (argc < 2) {
    fprintf(stderr, "usage: %s MODEL [OPTION=VALUE]...\n", argv[0]);
    return 1;
  }
  SycloneModel* model;
  SycloneSession* session;
  check(syclone_model_load(argv[1], &model));
  check(syclone_session_create(model, (const char* const*)argv + 2, &session));

  const SyclonePort* input;
  size_t input_count;
  check(syclone_model_inputs(model, &input, &input_count));
  if (input_count != 1 || input->rank < 0) {
    fprintf(stderr, "expected a model with one input, of a known rank\n");
    return 1;
  }
  int64_t shape[8];  // No tensor has more axes.
  size_t size = 1;
  for (int axis = 0; axis < input->rank; ++axis) {
    shape[axis] = input->shape[axis] < 0 ? 1 : input->shape[axis];
    size *= shape[axis];
  }
  float* pixels = malloc(size * sizeof *pixels);
  for (size_t index = 0; index < size; ++index) pixels[index] = 1;

  SycloneValue* image;
  SycloneValue* scores;
  check(syclone_tensor_borrow(pixels, SYCLONE_FLOAT32, shape, input->rank, &image));
  const SycloneFeed feed = {input->name, image};
  check(syclone_session_run(session, &feed, 1, NULL, NULL, 1, &scores));

  SycloneValueInfo info;
  check(syclone_value_info(scores, &info));
  for (size_t index = 0; info.dtype == SYCLONE_FLOAT32 && index < info.count; ++index)
    printf("%g\n", ((const float*)info.data)[index]);

  syclone_value_destroy(scores);
  syclone_value_destroy(image);
  free(pixels);
  syclone_session_destroy(session);
  syclone_model_destroy(model);
  return 0;
}
