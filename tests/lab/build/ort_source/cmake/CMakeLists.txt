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

include(FetchContent)
file(STRINGS deps.txt ROWS REGEX "^used_")
foreach(ROW IN LISTS ROWS)
  list(POP_FRONT ROW NAME ADDRESS HASH)
  FetchContent_Declare(${NAME} URL ${ADDRESS} URL_HASH SHA1=${HASH})
  FetchContent_MakeAvailable(${NAME})
endforeach()

find_library(CUDNN cudnn HINTS $ENV{CUDNN_PATH} PATH_SUFFIXES lib NO_CMAKE_SYSTEM_PATH REQUIRED)
add_library(onnxruntime_providers_cuda SHARED kernel.cu)
set_target_properties(onnxruntime_providers_cuda PROPERTIES CUDA_RUNTIME_LIBRARY Shared)
target_link_libraries(onnxruntime_providers_cuda -Wl,--no-as-needed ${CUDNN})
