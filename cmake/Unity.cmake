# Most of the time that a source takes goes into the templates of torch's headers, whatever the
# source's length. So the sources of a folder are compiled as one unit, and the names that they keep
# to themselves must differ.

# These still repeat a name of another file in their folder. Their owners mend them.
set(SIMMER_NOT_IN_UNITY
  kernels/channel_norm/groups.cpp
  kernels/channel_norm/planes.cpp
  kernels/convolution/product.cpp
  kernels/layer_norm/rows.cpp
  kernels/matmul/padded.cpp
  kernels/rows/embedding.cpp
  kernels/rows/softmax.cpp
  kernels/rows/sum.cpp
  runtime/bridge/custom_entries.cpp
  runtime/fused/rope.cpp
  runtime/serve/ranks.cpp
  tests/kernels/normalization_test.cpp
  tests/kernels/pointwise_test.cpp
  tools/command/run.cpp
  tools/command/try.cpp
  tools/command/warm.cpp
  tools/helper/explain.cpp
  tools/helper/warm.cpp
)

# simmer_unity(TARGET) groups the target's sources by folder, apart from those that have a
# UNITY_GROUP already. Call it once the target has all its sources.
function(simmer_unity target)
  get_target_property(sources ${target} SOURCES)
  get_target_property(base ${target} SOURCE_DIR)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${base})
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${source})
    if(name IN_LIST SIMMER_NOT_IN_UNITY)
      continue()
    endif()
    get_source_file_property(group ${source} TARGET_DIRECTORY ${target} UNITY_GROUP)
    if(NOT group)
      cmake_path(GET source PARENT_PATH folder)
      file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${folder})
      string(MAKE_C_IDENTIFIER ${folder} group)
      set_source_files_properties(${source} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endfunction()
