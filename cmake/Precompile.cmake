# Compiles torch's headers once for all targets, which halves the time of a build.

set(SIMMER_TORCH_HEADERS ${CMAKE_CURRENT_LIST_DIR}/torch_headers.h)
# These have flags or macros of their own.
set(SIMMER_NOT_PRECOMPILED ${PROJECT_SOURCE_DIR}/kernels/matmul/cpu/eigen_gemm.cpp)

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cpp CONTENT "")
add_library(simmer_precompiled OBJECT ${PROJECT_BINARY_DIR}/empty.cpp)
target_link_libraries(simmer_precompiled PRIVATE simmer_torch simmer_warnings)
target_precompile_headers(simmer_precompiled PRIVATE ${SIMMER_TORCH_HEADERS})

function(simmer_precompile target)
  target_precompile_headers(${target} REUSE_FROM simmer_precompiled)
  target_compile_options(${target} PRIVATE -fPIC) # a program's -fPIE would not match
  set_source_files_properties(${SIMMER_NOT_PRECOMPILED} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
endfunction()
