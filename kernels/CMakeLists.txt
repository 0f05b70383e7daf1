simmer_layer(kernels USES simmer_references)
target_link_libraries(simmer_kernels PRIVATE Eigen3::Eigen TBB::tbb)
if(NOT SIMMER_CUDA)
  # The runtime and the commands name the store; it needs only the compiler's stand-in.
  target_sources(simmer_kernels PRIVATE cuda/kernel_store.cpp)
endif()

file(GLOB_RECURSE device_sources CONFIGURE_DEPENDS *.cu *.cuh)
simmer_embed(simmer_kernels ${device_sources})
simmer_hash_families(simmer_kernels)

# Eigen picks its instructions when it is compiled. Renaming its namespace keeps the linker from
# mixing this file's templates with the baseline ones of the cost model.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  set_source_files_properties(matmul/cpu/eigen_gemm.cpp PROPERTIES
    COMPILE_OPTIONS "-mavx2;-mfma" COMPILE_DEFINITIONS "Eigen=EigenAvx2")
endif()
