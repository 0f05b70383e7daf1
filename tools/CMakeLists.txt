file(GLOB sources CONFIGURE_DEPENDS command/*.cpp)
add_executable(simmer_command ${sources})
set_target_properties(simmer_command PROPERTIES OUTPUT_NAME simmer)
target_compile_definitions(simmer_command PRIVATE SIMMER_VERSION="${PROJECT_VERSION}")
target_link_libraries(simmer_command PRIVATE simmer_cache CLI11::CLI11 simmer_warnings)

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
add_subdirectory(measure)
