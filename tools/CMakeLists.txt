add_library(simmer_cli STATIC cli/process.cpp cli/python.cpp cli/subcommand.cpp)
target_include_directories(simmer_cli PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(simmer_cli PUBLIC SIMMER_VERSION="${PROJECT_VERSION}")
target_link_libraries(simmer_cli
  PUBLIC CLI11::CLI11 nlohmann_json::nlohmann_json simmer_fmt PRIVATE simmer_cache simmer_warnings)

# commands/ has a folder for each subcommand, and makes two programs. What needs torch goes into the
# helper, so that `simmer` starts at once and works without it. Each program is one unit, since
# CLI11 and nlohmann/json take longer to compile than a subcommand does.
set(needs_torch "/(bench|explain|warm|in_helper)/|/helper\\.cpp$")
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} commands/*.cpp)
list(FILTER sources EXCLUDE REGEX /probe/)
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP commands)
set(helper_sources ${sources})
list(FILTER helper_sources INCLUDE REGEX ${needs_torch})
list(FILTER sources EXCLUDE REGEX ${needs_torch})

add_executable(simmer_command ${sources})
set_target_properties(simmer_command PROPERTIES OUTPUT_NAME simmer)
file(GLOB page_parts CONFIGURE_DEPENDS
     commands/report/page/* commands/report/third_party/*.js commands/report/third_party/*.txt)
simmer_embed(simmer_command ${page_parts})
target_link_libraries(simmer_command PRIVATE simmer_cache simmer_cli simmer_warnings)
# Their time goes into the cache's code, so optimising their own would only slow the build.
target_compile_options(simmer_cli PRIVATE -Og)
target_compile_options(simmer_command PRIVATE -Og)

add_executable(simmer_helper ${helper_sources})
set_target_properties(simmer_helper PROPERTIES
  OUTPUT_NAME helper RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/simmer)
file(GLOB case_lists CONFIGURE_DEPENDS commands/bench/cases/*.txt)
simmer_embed(simmer_helper ${case_lists})
configure_file(commands/bench/compiled_ops.py
               ${PROJECT_BINARY_DIR}/lib/simmer/compiled_ops.py COPYONLY)
simmer_link_runtime(simmer_helper)
simmer_precompile(simmer_helper)
target_link_libraries(simmer_helper PRIVATE simmer_cli TBB::tbb simmer_warnings)
# libtorch_cuda registers its kernels as it loads, whether or not a program names its symbols.
target_link_options(simmer_helper PRIVATE LINKER:--no-as-needed)

# The doctor's test job. The helper has the runtime linked in; this one gets it the way a job does.
add_executable(simmer_probe commands/doctor/probe/probe.cpp)
set_target_properties(simmer_probe PROPERTIES
  OUTPUT_NAME probe RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/simmer)
target_link_libraries(simmer_probe PRIVATE
  simmer_torch nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS} simmer_warnings)
target_link_options(simmer_probe PRIVATE ${SIMMER_KEEP_TORCH_CUDA})
configure_file(commands/doctor/probe/probe.py ${PROJECT_BINARY_DIR}/lib/simmer/probe.py COPYONLY)

# The folder that `simmer run` puts on PYTHONPATH. Copies, so that the build tree can be moved.
set(python_folder ${PROJECT_BINARY_DIR}/lib/simmer/python)
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/python
     python/*.py python/*.typed)
foreach(module IN LISTS modules)
  configure_file(python/${module} ${python_folder}/${module} COPYONLY)
endforeach()
foreach(file METADATA entry_points.txt)
  configure_file(python/dist-info/${file} ${python_folder}/simmer.dist-info/${file} @ONLY)
endforeach()

add_subdirectory(costs)
foreach(target cli command helper costs)
  simmer_unity(simmer_${target})
endforeach()
