cmake_minimum_required(VERSION 3.28)
set(CMAKE_CUDA_COMPILER_WORKS ON)
project(standin CUDA)

# As some releases do, whatever they were asked for.
if(OWN_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES ${OWN_ARCHITECTURES})
endif()
if(WITH_A_MISTAKE)
  add_compile_definitions(WITH_A_MISTAKE)
endif()

find_library(CUDNN cudnn HINTS $ENV{CUDNN_PATH} PATH_SUFFIXES lib NO_CMAKE_SYSTEM_PATH REQUIRED)
add_library(onnxruntime_providers_cuda SHARED kernel.cu)
set_target_properties(onnxruntime_providers_cuda PROPERTIES CUDA_RUNTIME_LIBRARY Shared)
target_link_libraries(onnxruntime_providers_cuda -Wl,--no-as-needed ${CUDNN})
