# The part of LibTorch.cmake for a CUDA build of torch.

set(SIMMER_CUDA 13)

# A toolkit 13 on the machine would let the build pass, and put two CUDA runtimes into the job.
if(EXISTS ${SIMMER_TORCH_PACKAGE}/version.py)
  file(STRINGS ${SIMMER_TORCH_PACKAGE}/version.py line REGEX "^cuda")
  if(line MATCHES "([0-9]+)\\.[0-9]+" AND NOT CMAKE_MATCH_1 EQUAL SIMMER_CUDA)
    message(FATAL_ERROR "Simmer needs a torch for CUDA ${SIMMER_CUDA} or a CPU-only one, but "
                        "${SIMMER_TORCH_PACKAGE} is for CUDA ${CMAKE_MATCH_1}.")
  endif()
endif()

find_package(CUDAToolkit ${SIMMER_CUDA} QUIET)
set(wheel_cuda ${SIMMER_TORCH_DIR}/../nvidia/cu${SIMMER_CUDA})

# A toolkit's headers are complete, but torch's declarations depend on CUDA's minor version.
set(header_folders ${CUDAToolkit_INCLUDE_DIRS} ${wheel_cuda}/include)
simmer_read_macro(wheel_version ${wheel_cuda}/include/cuda.h CUDA_VERSION)
math(EXPR wheel_minor "${wheel_version} % 1000 / 10")
if(wheel_version AND NOT wheel_minor EQUAL CUDAToolkit_VERSION_MINOR)
  list(REVERSE header_folders)
endif()
find_path(SIMMER_CUDA_INCLUDE_DIR cublasLt.h HINTS ${header_folders} REQUIRED)
# The wheels that torch depends on lack these headers; nvidia-cuda-crt and nvidia-cuda-cccl add them.
find_path(SIMMER_CUDA_CRT_INCLUDE_DIR crt/host_defines.h HINTS ${header_folders} REQUIRED)
target_include_directories(simmer_torch SYSTEM INTERFACE
  ${SIMMER_CUDA_INCLUDE_DIR} ${SIMMER_CUDA_CRT_INCLUDE_DIR})

target_link_libraries(simmer_torch INTERFACE
  ${SIMMER_TORCH_DIR}/lib/libc10_cuda.so ${SIMMER_TORCH_DIR}/lib/libtorch_cuda.so)
foreach(name cudart cublasLt nvrtc)
  find_library(SIMMER_${name}_LIBRARY NAMES lib${name}.so.${SIMMER_CUDA} NAMES_PER_DIR
               HINTS ${SIMMER_TORCH_DIR}/lib ${wheel_cuda}/lib ${CUDAToolkit_LIBRARY_DIR} REQUIRED)
  target_link_libraries(simmer_torch INTERFACE ${SIMMER_${name}_LIBRARY})
  cmake_path(GET SIMMER_${name}_LIBRARY PARENT_PATH folder)
  list(APPEND SIMMER_TORCH_LIBRARY_DIRS ${folder})
endforeach()
list(REMOVE_DUPLICATES SIMMER_TORCH_LIBRARY_DIRS)

# libtorch_cuda registers its kernels as it loads, so --as-needed would drop the GPU with it.
set(SIMMER_KEEP_TORCH_CUDA
  LINKER:--push-state,--no-as-needed,${SIMMER_TORCH_DIR}/lib/libtorch_cuda.so,--pop-state)
