/* Loads a model on the GPU, or else on the CPU, as many applications do. Prints "ready", and ends
 * with its standard input. With a second argument, it never asks for the GPU. */
#include <onnxruntime_c_api.h>
#include <stdio.h>

int main(int argc, char **argv) {
  const OrtApi *ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  OrtEnv *environment;
  OrtSessionOptions *for_gpu, *for_cpu;
  OrtCUDAProviderOptionsV2 *cuda;
  OrtSession *session;

  if (argc < 2 || ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "fall_back", &environment)) return 2;
  if (ort->CreateSessionOptions(&for_gpu) || ort->CreateSessionOptions(&for_cpu)) return 2;
  OrtStatus *failure = ort->CreateCUDAProviderOptions(&cuda);
  if (!failure && argc == 2) {
    failure = ort->SessionOptionsAppendExecutionProvider_CUDA_V2(for_gpu, cuda);
  }
  if (!failure) failure = ort->CreateSession(environment, argv[1], for_gpu, &session);
  if (failure) {
    fprintf(stderr, "%s\n", ort->GetErrorMessage(failure));
    if (ort->CreateSession(environment, argv[1], for_cpu, &session)) return 1;
  }
  puts("ready");
  fflush(stdout);
  while (getchar() != EOF) {}
  ort->ReleaseSession(session);
  ort->ReleaseEnv(environment);
  return 0;
}
