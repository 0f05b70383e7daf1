# `simmer doctor` must work where torch does not, so only in_helper/ and the probe link it.
target_sources(simmer_command PRIVATE cache.cpp command.cpp report.cpp test_calls.cpp)
target_sources(simmer_helper PRIVATE
  in_helper/command.cpp in_helper/machine.cpp in_helper/records.cpp in_helper/settings.cpp)

# Not part of the helper, which has the runtime linked in: this one gets it the way a job does.
add_executable(simmer_probe probe.cpp)
set_target_properties(simmer_probe PROPERTIES
  OUTPUT_NAME probe RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/simmer)
target_link_libraries(simmer_probe PRIVATE
  simmer_torch nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS} simmer_warnings)
target_link_options(simmer_probe PRIVATE ${SIMMER_KEEP_TORCH_CUDA})

configure_file(probe.py ${PROJECT_BINARY_DIR}/lib/simmer/probe.py COPYONLY)
