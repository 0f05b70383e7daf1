add_executable(host_overhead host_overhead.cpp)
target_link_libraries(host_overhead PRIVATE
  simmer::simmer simmer_torch CLI11::CLI11 nlohmann_json::nlohmann_json simmer_warnings)
simmer_precompile(host_overhead)
# --as-needed would drop the library that registers the GPU kernels.
target_link_options(host_overhead PRIVATE ${SIMMER_KEEP_TORCH_CUDA})
