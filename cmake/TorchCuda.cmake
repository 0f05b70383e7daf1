# The part of LibTorch.cmake for a CUDA build of torch.

# Any other CUDA than the one that torch links would put two runtimes into the job.
file(STRINGS ${SIMMER_TORCH_DIR}/lib/libc10_cuda.so runtime REGEX "^libcudart.*\\.so\\.[0-9]+$"
     LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+$" SIMMER_CUDA "${runtime}")
if(NOT SIMMER_CUDA GREATER_EQUAL 12)
  message(FATAL_ERROR "Simmer needs a torch for CUDA 12.6 or later, or a CPU-only one, but "
                      "${SIMMER_TORCH_PACKAGE} links '${runtime}'.")
endif()

# NVIDIA's wheels for CUDA 12 have a folder each. Those for later versions share one.
if(SIMMER_CUDA EQUAL 12)
  set(wheels cuda_runtime cublas cuda_nvrtc cusparse cusolver cuda_nvcc cuda_cccl)
else()
  set(wheels cu${SIMMER_CUDA})
endif()
set(header_folders "")
set(library_folders "")
cmake_path(GET SIMMER_TORCH_DIR PARENT_PATH beside_torch)
foreach(packages IN LISTS beside_torch SIMMER_BUILD_PACKAGES)
  foreach(wheel IN LISTS wheels)
    list(APPEND header_folders ${packages}/nvidia/${wheel}/include)
    list(APPEND library_folders ${packages}/nvidia/${wheel}/lib)
  endforeach()
endforeach()

# A toolkit's headers are complete, but torch's declarations depend on CUDA's minor version.
find_package(CUDAToolkit ${SIMMER_CUDA} QUIET)
if(CUDAToolkit_VERSION_MAJOR EQUAL SIMMER_CUDA)
  list(GET header_folders 0 first)
  simmer_read_macro(wheel_version ${first}/cuda.h CUDA_VERSION)
  math(EXPR wheel_minor "${wheel_version} % 1000 / 10")
  if(wheel_version AND NOT wheel_minor EQUAL CUDAToolkit_VERSION_MINOR)
    list(APPEND header_folders ${CUDAToolkit_INCLUDE_DIRS})
  else()
    list(PREPEND header_folders ${CUDAToolkit_INCLUDE_DIRS})
  endif()
  list(APPEND library_folders ${CUDAToolkit_LIBRARY_DIR})
endif()

# The wheels that torch depends on lack crt/; tools/packaging/torch_finder.py names those that add it.
foreach(header cuda.h cublasLt.h nvrtc.h cusparse.h cusolverDn.h crt/host_defines.h)
  string(MAKE_C_IDENTIFIER ${header} name)
  find_path(SIMMER_${name}_INCLUDE_DIR ${header} HINTS ${header_folders} REQUIRED)
  target_include_directories(simmer_torch SYSTEM INTERFACE ${SIMMER_${name}_INCLUDE_DIR})
endforeach()
find_path(SIMMER_CCCL_INCLUDE_DIR nv/target HINTS ${header_folders})
if(SIMMER_CCCL_INCLUDE_DIR)
  target_include_directories(simmer_torch SYSTEM INTERFACE ${SIMMER_CCCL_INCLUDE_DIR})
endif()

simmer_read_macro(version ${SIMMER_cuda_h_INCLUDE_DIR}/cuda.h CUDA_VERSION)
math(EXPR major "${version} / 1000")
math(EXPR minor "${version} % 1000 / 10")
if(NOT major EQUAL SIMMER_CUDA OR version LESS 12060)
  message(FATAL_ERROR "Simmer needs the headers of torch's CUDA ${SIMMER_CUDA}, from 12.6 on, but "
                      "${SIMMER_cuda_h_INCLUDE_DIR} has those of ${major}.${minor}.")
endif()

target_link_libraries(simmer_torch INTERFACE
  ${SIMMER_TORCH_DIR}/lib/libc10_cuda.so ${SIMMER_TORCH_DIR}/lib/libtorch_cuda.so)
foreach(name cudart cublasLt nvrtc)
  find_library(SIMMER_${name}_LIBRARY NAMES lib${name}.so.${SIMMER_CUDA} NAMES_PER_DIR
               HINTS ${SIMMER_TORCH_DIR}/lib ${library_folders} REQUIRED)
  target_link_libraries(simmer_torch INTERFACE ${SIMMER_${name}_LIBRARY})
  cmake_path(GET SIMMER_${name}_LIBRARY PARENT_PATH folder)
  list(APPEND SIMMER_TORCH_LIBRARY_DIRS ${folder})
endforeach()
list(REMOVE_DUPLICATES SIMMER_TORCH_LIBRARY_DIRS)

# libtorch_cuda registers its kernels as it loads, so --as-needed would drop the GPU with it.
set(SIMMER_KEEP_TORCH_CUDA
  LINKER:--push-state,--no-as-needed,${SIMMER_TORCH_DIR}/lib/libtorch_cuda.so,--pop-state)
