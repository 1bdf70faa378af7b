/* Runs a model with one Conv node on GPU 0, with the CPU forbidden, on inputs that are all 1.
 * Prints the release, and the output's size, least and greatest value. */
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>

static const OrtApi *ort;

static void check(OrtStatus *status) {
  if (status) {
    fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
    exit(1);
  }
}

static OrtValue *ones(const int64_t shape[4]) {
  OrtAllocator *allocator;
  OrtValue *tensor;
  float *values;
  check(ort->GetAllocatorWithDefaultOptions(&allocator));
  check(ort->CreateTensorAsOrtValue(allocator, shape, 4, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &tensor));
  check(ort->GetTensorMutableData(tensor, (void **)&values));
  for (int64_t n = 0; n < shape[0] * shape[1] * shape[2] * shape[3]; n++) values[n] = 1;
  return tensor;
}

int main(int argc, char **argv) {
  OrtEnv *environment;
  OrtSessionOptions *options;
  OrtCUDAProviderOptionsV2 *cuda;
  OrtSession *session;
  OrtValue *output = NULL;
  OrtTensorTypeAndShapeInfo *shape;
  size_t count;
  float *values;

  if (argc != 2) return 2;
  ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  check(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "convolve", &environment));
  check(ort->CreateSessionOptions(&options));
  check(ort->AddSessionConfigEntry(options, "session.disable_cpu_ep_fallback", "1"));
  check(ort->CreateCUDAProviderOptions(&cuda));
  check(ort->SessionOptionsAppendExecutionProvider_CUDA_V2(options, cuda));
  check(ort->CreateSession(environment, argv[1], options, &session));

  const char *input_names[] = {"x0", "x1"}, *output_name = "y";
  const OrtValue *inputs[] = {ones((int64_t[]){1, 3, 32, 32}), ones((int64_t[]){8, 3, 3, 3})};
  check(ort->Run(session, NULL, input_names, inputs, 2, &output_name, 1, &output));
  check(ort->GetTensorTypeAndShape(output, &shape));
  check(ort->GetTensorShapeElementCount(shape, &count));
  check(ort->GetTensorMutableData(output, (void **)&values));
  float least = values[0], greatest = values[0];
  for (size_t n = 0; n < count; n++) {
    if (values[n] < least) least = values[n];
    if (values[n] > greatest) greatest = values[n];
  }
  printf("%s %zu %.2f %.2f\n", OrtGetApiBase()->GetVersionString(), count, least, greatest);
  ort->ReleaseSession(session);
  ort->ReleaseEnv(environment);
  return 0;
}
