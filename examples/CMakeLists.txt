# One object file, linked twice: the link line is all that differs between the two programs.
add_library(gpt_object OBJECT gpt.cpp)
target_compile_definitions(gpt_object PRIVATE DEFAULT_TEXT_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(gpt_object PUBLIC simmer_torch PRIVATE simmer_warnings)
simmer_precompile(gpt_object)
# libtorch_cuda registers its kernels as it loads. The program names none of its symbols, so
# --as-needed would drop it, and the GPU with it.
target_link_options(gpt_object INTERFACE ${SIMMER_KEEP_TORCH_CUDA})

add_executable(gpt_stock)
target_link_libraries(gpt_stock PRIVATE gpt_object)
add_test(NAME gpt_stock COMMAND gpt_stock --steps 5)

add_executable(gpt_simmer)
target_link_libraries(gpt_simmer PRIVATE gpt_object simmer::simmer)
add_test(NAME gpt_simmer COMMAND gpt_simmer --steps 5)
set_tests_properties(gpt_simmer PROPERTIES
  ENVIRONMENT SIMMER_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)

# Simmer itself needs no nvcc, so this example is built only where there is one.
find_program(SIMMER_NVCC nvcc HINTS ${CUDAToolkit_BIN_DIR})
if(SIMMER_NVCC AND SIMMER_CUDA AND CUDAToolkit_FOUND)
  add_custom_command(OUTPUT cuda_op_kernels.o DEPENDS cuda_op_kernels.cu cuda_op_kernels.cuh
    COMMAND ${SIMMER_NVCC} -std=c++17 -O2 -arch=sm_80 -Xcompiler=-fPIC
            -c ${CMAKE_CURRENT_SOURCE_DIR}/cuda_op_kernels.cu -o cuda_op_kernels.o)
  add_executable(cuda_op cuda_op.cpp ${CMAKE_CURRENT_BINARY_DIR}/cuda_op_kernels.o)
  target_link_libraries(cuda_op PRIVATE simmer_torch simmer::simmer simmer_warnings)
  simmer_precompile(cuda_op)
  target_link_options(cuda_op PRIVATE ${SIMMER_KEEP_TORCH_CUDA})
endif()
