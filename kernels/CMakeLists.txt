simmer_layer(kernels USES simmer_references)
target_link_libraries(simmer_kernels PRIVATE Eigen3::Eigen TBB::tbb)
if(NOT SIMMER_CUDA)
  # The runtime and the commands name the store; it needs only the compiler's stand-in.
  target_sources(simmer_kernels PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/cuda/kernel_store.cpp)
endif()

# NVRTC finds the device files by name, in the table of common/embedded.cpp. A .cu file that tests
# for __CUDACC_RTC__ also holds its launcher, which is ordinary C++.
file(GLOB_RECURSE device_files CONFIGURE_DEPENDS *.cu *.cuh)
simmer_embed(simmer_kernels ${device_files})
foreach(file IN LISTS device_files)
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${file})
  string(APPEND table "{\"${name}\",\n#include \"${name}.inc\"\n},\n")
  file(STRINGS ${file} has_launcher REGEX "^#ifdef __CUDACC_RTC__")
  if(has_launcher AND name MATCHES "\\.cu$")
    list(APPEND launchers ${file})
  endif()
endforeach()
file(CONFIGURE OUTPUT embedded/device_files.inc CONTENT "@table@" @ONLY)
simmer_select_sources(launchers)
set_source_files_properties(${launchers} PROPERTIES LANGUAGE CXX)
target_sources(simmer_kernels PRIVATE ${launchers})
simmer_hash_folders(simmer_kernels)

# A unit costs seconds however short it is, so families share one. Each keeps its names in a
# namespace of its own. common/ stands alone because every edit changes its tables.
get_target_property(sources simmer_kernels SOURCES)
foreach(source IN LISTS sources)
  file(RELATIVE_PATH name ${CMAKE_CURRENT_SOURCE_DIR} ${source})
  if(name MATCHES "^(common|cuda)/")
    set(unit ${CMAKE_MATCH_1})
  elseif(name MATCHES "/cpu/|^(attention|no_cuda)/|^cross_entropy/plan")
    set(unit host)
  elseif(name MATCHES "^(matmul|convolution)/")
    set(unit products)
  else()
    set(unit families)
  endif()
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP kernels_${unit})
endforeach()

# Eigen picks its instructions when it is compiled. Renaming its namespace keeps the linker from
# mixing this file's templates with the baseline ones of the cost model.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  set_source_files_properties(matmul/cpu/eigen_gemm.cpp PROPERTIES
    COMPILE_OPTIONS "-mavx2;-mfma" COMPILE_DEFINITIONS "Eigen=EigenAvx2")
endif()
