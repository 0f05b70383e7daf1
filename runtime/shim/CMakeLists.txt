add_library(simmer SHARED shim.cpp)
add_library(simmer::simmer ALIAS simmer)
add_dependencies(simmer simmer_core)

target_compile_definitions(simmer PRIVATE
  SIMMER_TORCH_MAJOR=${SIMMER_TORCH_MAJOR} SIMMER_TORCH_MINOR=${SIMMER_TORCH_MINOR}
  SIMMER_CUDA=${SIMMER_CUDA})
target_include_directories(simmer PRIVATE ${PROJECT_BINARY_DIR}/layers/cache
  ${PROJECT_BINARY_DIR}/layers/runtime INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtime/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(simmer PRIVATE ${CMAKE_DL_LIBS} Threads::Threads simmer_warnings)

# `simmer run` preloads this library everywhere, so it needs the C library alone: a preloaded
# libstdc++ would displace the newer one that a program may bring.
target_compile_options(simmer PRIVATE -fno-exceptions)
target_link_options(simmer PRIVATE LINKER:--as-needed LINKER:-z,nodelete)

# A program uses no symbol of this library, so --as-needed would drop it.
target_link_options(simmer INTERFACE
  "LINKER:--push-state,--no-as-needed,$<TARGET_FILE:simmer::simmer>,--pop-state")
