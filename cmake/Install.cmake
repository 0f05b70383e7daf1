# `cmake --install`: the same bin/ and lib/ as in the build tree, the public headers and a package
# config. A wheel holds all of it in simmer/_native/.
#
# The folder names are fixed because the parts find one another by relative paths.

include(CMakePackageConfigHelpers)

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/lib/simmer/build.json @ONLY
     CONTENT "{\"torch\": \"@SIMMER_TORCH_VERSION@\", \"cuda\": @SIMMER_CUDA@}\n")

# The run path, with relative folders starting from lib/. A job has usually loaded torch's libraries
# already, but a LibTorch program may link only some of them, and the helper starts with none.
set(run_path . ${SIMMER_TORCH_LIBRARY_DIRS})
if(SKBUILD OR SIMMER_RELEASE)
  include(${CMAKE_CURRENT_LIST_DIR}/Wheel.cmake)
endif()

function(simmer_set_run_path target lib_folder)
  list(TRANSFORM run_path PREPEND ${lib_folder}/ REGEX "^[^/]")
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "${run_path}")
  if(NOT SKBUILD AND NOT SIMMER_RELEASE) # for TBB, which a wheel brings along
    set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
endfunction()

simmer_set_run_path(simmer_core $ORIGIN)
simmer_set_run_path(simmer_helper $ORIGIN/..)
simmer_set_run_path(simmer_probe $ORIGIN/..)

install(TARGETS simmer EXPORT simmer LIBRARY DESTINATION lib)
install(TARGETS simmer_core simmer_command LIBRARY DESTINATION lib RUNTIME DESTINATION bin)
install(TARGETS simmer_helper simmer_probe RUNTIME DESTINATION lib/simmer)
install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/simmer DESTINATION lib
        PATTERN __pycache__ EXCLUDE REGEX "/lib/simmer/(helper|probe)$" EXCLUDE)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/runtime/include/simmer DESTINATION include)

install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION share/doc/simmer)
install(FILES ${PROJECT_SOURCE_DIR}/tools/commands/report/third_party/LICENSE.txt
        DESTINATION share/doc/simmer RENAME LICENSE.chart.js)

install(EXPORT simmer NAMESPACE simmer:: FILE simmer-config.cmake DESTINATION lib/cmake/simmer)
set(version_file ${PROJECT_BINARY_DIR}/simmer-config-version.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY SameMinorVersion)
install(FILES ${version_file} DESTINATION lib/cmake/simmer)

# Only Simmer's own developers need it.
if(NOT SIMMER_BUILD_TESTS)
  set_target_properties(simmer_costs PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
