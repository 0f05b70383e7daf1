simmer_layer(cache USES nlohmann_json::nlohmann_json ${SIMMER_ZLIB_LIBRARY})

# Loading a cache is mostly nlohmann's lexer, which makes two calls for each byte unless g++ may
# inline more than it would. With these options, parsing takes about 40% less time.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set_property(SOURCE format/record_json.cpp PROPERTY COMPILE_OPTIONS
    --param=max-inline-insns-single=200 --param=inline-unit-growth=200
    --param=large-function-growth=2000 -fno-tree-slp-vectorize)
endif()
