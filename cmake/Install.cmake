# `cmake --install`: the same bin/ and lib/ as in the build tree, and a package config.
#
# The folder names are fixed because the parts find one another by relative paths.

include(CMakePackageConfigHelpers)

# A job has usually loaded these already, but a LibTorch program may link only some of them.
set(core_run_path $ORIGIN ${SIMMER_TORCH_DIR}/lib)
foreach(name cudart cublasLt nvrtc)
  cmake_path(GET SIMMER_${name}_LIBRARY PARENT_PATH folder)
  list(APPEND core_run_path ${folder})
endforeach()
set_target_properties(simmer_core PROPERTIES
  INSTALL_RPATH "${core_run_path}" INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS simmer EXPORT simmer LIBRARY DESTINATION lib)
install(TARGETS simmer_core simmer_command LIBRARY DESTINATION lib RUNTIME DESTINATION bin)
install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/simmer DESTINATION lib PATTERN __pycache__ EXCLUDE)

install(EXPORT simmer NAMESPACE simmer:: FILE simmer-config.cmake DESTINATION lib/cmake/simmer)
set(version_file ${PROJECT_BINARY_DIR}/simmer-config-version.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY SameMinorVersion)
install(FILES ${version_file} DESTINATION lib/cmake/simmer)
