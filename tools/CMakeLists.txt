add_library(simmer_cli STATIC cli/subcommand.cpp)
target_include_directories(simmer_cli PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(simmer_cli PUBLIC SIMMER_VERSION="${PROJECT_VERSION}")
target_link_libraries(simmer_cli PUBLIC CLI11::CLI11 simmer_fmt PRIVATE simmer_cache simmer_warnings)

file(GLOB sources CONFIGURE_DEPENDS command/*.cpp)
add_executable(simmer_command ${sources})
set_target_properties(simmer_command PROPERTIES OUTPUT_NAME simmer)
target_link_libraries(simmer_command PRIVATE simmer_cache simmer_cli simmer_warnings)

# The subcommands that need torch, so that the others start at once and work without it.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS helper/*.cpp measure/*.cpp warm/*.cpp)
add_executable(simmer_helper cli/main.cpp ${sources})
set_target_properties(simmer_helper PROPERTIES
  OUTPUT_NAME helper RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/simmer)
file(GLOB case_lists CONFIGURE_DEPENDS measure/cases/*.txt)
simmer_embed(simmer_helper ${case_lists})
configure_file(measure/compiled_ops.py ${PROJECT_BINARY_DIR}/lib/simmer/compiled_ops.py COPYONLY)
simmer_link_runtime(simmer_helper)
simmer_precompile(simmer_helper)
target_link_libraries(simmer_helper PRIVATE
  simmer_cli nlohmann_json::nlohmann_json TBB::tbb simmer_warnings)
# libtorch_cuda registers its kernels as it loads, whether or not a program names its symbols.
target_link_options(simmer_helper PRIVATE LINKER:--no-as-needed)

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
add_subdirectory(report)
