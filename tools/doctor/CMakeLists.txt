# Not part of the helper, which has the runtime linked in: this one gets it the way a job does.
add_executable(simmer_probe probe.cpp)
set_target_properties(simmer_probe PROPERTIES
  OUTPUT_NAME probe RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/simmer)
target_link_libraries(simmer_probe PRIVATE
  simmer_torch nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS} simmer_warnings)
target_link_options(simmer_probe PRIVATE ${SIMMER_KEEP_TORCH_CUDA})
