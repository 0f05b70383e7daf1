simmer_layer(references USES simmer_torch)
file(GLOB ops ops/*.cpp)
set_source_files_properties(${ops} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
