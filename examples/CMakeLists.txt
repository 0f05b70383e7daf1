# One object file, linked twice: the link line is all that differs between the two programs.
add_library(gpt_object OBJECT gpt.cpp)
target_compile_definitions(gpt_object PRIVATE DEFAULT_TEXT_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(gpt_object PUBLIC simmer_torch PRIVATE simmer_warnings)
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
