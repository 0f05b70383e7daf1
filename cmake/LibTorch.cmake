# Defines simmer_torch: LibTorch and the CUDA libraries that it loads itself.
#
# TorchConfig.cmake is not used: it needs a working nvcc and links the toolkit's cuBLAS, while
# Simmer must share the one that torch brings.

set(SIMMER_TORCH_DIR "" CACHE PATH "LibTorch, or a torch package; default: that of Python3")
if(NOT SIMMER_TORCH_DIR)
  find_package(Python3 REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND ${Python3_EXECUTABLE} -c
            "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE SIMMER_TORCH_DIR OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT EXISTS "${SIMMER_TORCH_DIR}/lib/libtorch_cuda.so")
  message(FATAL_ERROR "No CUDA build of torch at '${SIMMER_TORCH_DIR}'. Run tools/dev, or set "
                      "SIMMER_TORCH_DIR to a LibTorch folder or Python3_EXECUTABLE to a Python with torch.")
endif()

set(torch_version_header ${SIMMER_TORCH_DIR}/include/torch/headeronly/version.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${torch_version_header})
foreach(part MAJOR MINOR)
  file(STRINGS ${torch_version_header} definition REGEX "^#define TORCH_VERSION_${part} ")
  string(REGEX MATCH "[0-9]+" SIMMER_TORCH_${part} "${definition}")
endforeach()

find_package(CUDAToolkit 13 QUIET)
set(wheel_cuda ${SIMMER_TORCH_DIR}/../nvidia/cu13)
find_path(SIMMER_CUDA_INCLUDE_DIR cublasLt.h
          HINTS ${CUDAToolkit_INCLUDE_DIRS} ${wheel_cuda}/include REQUIRED)
# The wheels that torch depends on lack these headers; nvidia-cuda-crt and nvidia-cuda-cccl add them.
find_path(SIMMER_CUDA_CRT_INCLUDE_DIR crt/host_defines.h HINTS ${SIMMER_CUDA_INCLUDE_DIR} REQUIRED)

add_library(simmer_torch INTERFACE)
target_include_directories(simmer_torch SYSTEM INTERFACE
  ${SIMMER_TORCH_DIR}/include ${SIMMER_TORCH_DIR}/include/torch/csrc/api/include
  ${SIMMER_CUDA_INCLUDE_DIR} ${SIMMER_CUDA_CRT_INCLUDE_DIR})
# Without it, several of torch's headers bring in the declarations of all its ops.
target_compile_definitions(simmer_torch INTERFACE AT_PER_OPERATOR_HEADERS)
foreach(name c10 c10_cuda torch_cpu torch_cuda)
  target_link_libraries(simmer_torch INTERFACE ${SIMMER_TORCH_DIR}/lib/lib${name}.so)
endforeach()
foreach(name cudart cublasLt nvrtc)
  find_library(SIMMER_${name}_LIBRARY NAMES lib${name}.so.13 NAMES_PER_DIR
               HINTS ${SIMMER_TORCH_DIR}/lib ${wheel_cuda}/lib ${CUDAToolkit_LIBRARY_DIR} REQUIRED)
  target_link_libraries(simmer_torch INTERFACE ${SIMMER_${name}_LIBRARY})
endforeach()
# torch's own run paths find what it depends on; the linker need not.
target_link_options(simmer_torch INTERFACE LINKER:--allow-shlib-undefined)
