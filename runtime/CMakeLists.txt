simmer_layer(runtime USES simmer_tuner simmer_kernels EXCLUDE "/shim/|/core\\.cpp$")
# Whatever links the runtime includes the public headers as users do: <simmer/NAME.h>.
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/include/simmer
     ${PROJECT_BINARY_DIR}/layers/runtime/simmer SYMBOLIC)

# simmer_link_runtime(TARGET): ops, hooks and kernels register themselves, so nothing refers to them.
function(simmer_link_runtime target)
  target_link_libraries(${target} PRIVATE simmer_runtime)
  set_target_properties(${target} PROPERTIES
    LINK_LIBRARY_OVERRIDE "WHOLE_ARCHIVE,simmer_runtime,simmer_kernels,simmer_references")
endfunction()

add_library(simmer_core SHARED core.cpp)
simmer_link_runtime(simmer_core)
target_link_libraries(simmer_core PRIVATE simmer_warnings)
# The hooks stay registered and the worker may be running, so the library must never be unloaded.
target_link_options(simmer_core PRIVATE LINKER:-z,nodelete LINKER:--exclude-libs,ALL)
set_target_properties(simmer_core PROPERTIES BUILD_RPATH $ORIGIN)

add_subdirectory(shim)
file(GLOB hooks hooks/*.cpp)
set_source_files_properties(${hooks} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
