# Builds llama-server for this machine's processor. Nearly all of its time is spent in ggml, so the rest is
# optimised little or not at all, which keeps the build short.
cmake_minimum_required(VERSION 3.14...3.28)
project(small-model-server C CXX)

set(CMAKE_BUILD_TYPE Release)
set(CMAKE_C_FLAGS_RELEASE "-O0 -DNDEBUG")
set(CMAKE_CXX_FLAGS_RELEASE "-O0 -DNDEBUG")
set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)

foreach(wanted GGML_NATIVE LLAMA_BUILD_COMMON LLAMA_BUILD_TOOLS LLAMA_BUILD_SERVER)
  set(${wanted} ON)
endforeach()
# The ready-made chat page would be downloaded, and OpenMP's threads spin whatever --poll says.
foreach(unwanted BUILD_SHARED_LIBS GGML_CCACHE GGML_OPENMP LLAMA_ALL_WARNINGS LLAMA_OPENSSL LLAMA_USE_PREBUILT_UI)
  set(${unwanted} OFF)
endforeach()

add_subdirectory(${LLAMA_SOURCE} llama.cpp EXCLUDE_FROM_ALL)
target_compile_options(ggml-base PRIVATE -O2)
target_compile_options(ggml-cpu PRIVATE -O3)
# Holding a reply to a schema tests every token of the vocabulary.
set_source_files_properties(
  ${LLAMA_SOURCE}/src/llama-grammar.cpp ${LLAMA_SOURCE}/src/llama-sampler.cpp ${LLAMA_SOURCE}/src/llama-kv-cache.cpp
  TARGET_DIRECTORY llama PROPERTIES COMPILE_OPTIONS -O2)
set_target_properties(llama-server PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
