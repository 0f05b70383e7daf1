# Defines simmer_torch: LibTorch and the CUDA libraries that it loads itself. Sets
#   SIMMER_TORCH_DIR           the folder with torch's include/ and lib/
#   SIMMER_TORCH_PACKAGE       the folder that was given or found, which under conda is another
#   SIMMER_TORCH_VERSION       as in 2.11; also SIMMER_TORCH_MAJOR and SIMMER_TORCH_MINOR
#   SIMMER_CUDA                CUDA's major version, or 0 for a CPU-only torch
#   SIMMER_TORCH_LIBRARY_DIRS  where all these libraries are
#   SIMMER_KEEP_TORCH_CUDA     link options for a program that names no symbol of libtorch_cuda
#
# TorchConfig.cmake is not used: it needs a working nvcc and links the toolkit's cuBLAS, while
# Simmer must share the one that torch brings.

set(SIMMER_TORCH_DIR "" CACHE PATH
    "LibTorch, or a torch package; default: that of find_package(Torch), else that of Python3")
if(NOT SIMMER_TORCH_DIR AND TORCH_INSTALL_PREFIX)
  set(SIMMER_TORCH_DIR ${TORCH_INSTALL_PREFIX})
elseif(NOT SIMMER_TORCH_DIR)
  find_package(Python3 REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND ${Python3_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tools/packaging/torch_finder.py
    OUTPUT_VARIABLE SIMMER_TORCH_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
if(NOT EXISTS "${SIMMER_TORCH_DIR}/lib/libtorch_cpu.so")
  message(FATAL_ERROR "No torch at '${SIMMER_TORCH_DIR}'. Run tools/dev, or set SIMMER_TORCH_DIR "
                      "to a LibTorch folder or Python3_EXECUTABLE to a Python with torch.")
endif()

set(SIMMER_TORCH_PACKAGE ${SIMMER_TORCH_DIR})
if(NOT EXISTS ${SIMMER_TORCH_DIR}/include/ATen)
  # conda's package holds only links to the libraries; they and the headers are in the prefix.
  file(REAL_PATH ${SIMMER_TORCH_DIR}/lib/libtorch_cpu.so library)
  cmake_path(GET library PARENT_PATH folder)
  cmake_path(GET folder PARENT_PATH SIMMER_TORCH_DIR)
endif()

# simmer_read_macro(VARIABLE HEADER NAME) reads the number that HEADER defines NAME as, or 0.
function(simmer_read_macro variable header name)
  set(${variable} 0 PARENT_SCOPE)
  if(EXISTS ${header})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
    file(STRINGS ${header} definition REGEX "^#define ${name} ")
    if(definition MATCHES "[0-9]+")
      set(${variable} ${CMAKE_MATCH_0} PARENT_SCOPE)
    endif()
  endif()
endfunction()

set(version_header ${SIMMER_TORCH_DIR}/include/torch/headeronly/version.h)
if(NOT EXISTS ${version_header}) # before 2.10
  set(version_header ${SIMMER_TORCH_DIR}/include/torch/csrc/api/include/torch/version.h)
endif()
foreach(part MAJOR MINOR)
  simmer_read_macro(SIMMER_TORCH_${part} ${version_header} TORCH_VERSION_${part})
endforeach()
set(SIMMER_TORCH_VERSION ${SIMMER_TORCH_MAJOR}.${SIMMER_TORCH_MINOR})
if(SIMMER_TORCH_VERSION VERSION_LESS 2.9)
  message(FATAL_ERROR "Simmer needs torch 2.9 or later with its headers; ${SIMMER_TORCH_DIR} is not.")
endif()

add_library(simmer_torch INTERFACE)
target_include_directories(simmer_torch SYSTEM INTERFACE
  ${SIMMER_TORCH_DIR}/include ${SIMMER_TORCH_DIR}/include/torch/csrc/api/include)
# Without it, several of torch's headers bring in the declarations of all its ops.
target_compile_definitions(simmer_torch INTERFACE AT_PER_OPERATOR_HEADERS)
target_link_libraries(simmer_torch INTERFACE
  ${SIMMER_TORCH_DIR}/lib/libc10.so ${SIMMER_TORCH_DIR}/lib/libtorch_cpu.so)
# torch's own run paths find what it depends on; the linker need not.
target_link_options(simmer_torch INTERFACE LINKER:--allow-shlib-undefined)
set(SIMMER_TORCH_LIBRARY_DIRS ${SIMMER_TORCH_DIR}/lib)

if(EXISTS ${SIMMER_TORCH_DIR}/lib/libtorch_cuda.so)
  include(${CMAKE_CURRENT_LIST_DIR}/TorchCuda.cmake)
  message(STATUS "Simmer: torch ${SIMMER_TORCH_VERSION} with CUDA ${SIMMER_CUDA} at ${SIMMER_TORCH_DIR}")
else()
  set(SIMMER_CUDA 0)
  set(SIMMER_KEEP_TORCH_CUDA "")
  target_compile_definitions(simmer_torch INTERFACE SIMMER_CPU_ONLY)
  message(STATUS "Simmer: CPU-only torch ${SIMMER_TORCH_VERSION} at ${SIMMER_TORCH_DIR}")
endif()
