# `tools/dev sanitize`: the tests that need no GPU, with our own code instrumented. They share this
# build's other objects, since a whole build for each sanitizer would take three times as long.

# Each of these folders is compiled as one unit, in a quarter of the time, so the names that its
# files keep to themselves must differ. Those of the ops repeat by design.
foreach(folder cache model tuner tests/cache tests/model tests/runtime tests/tuner)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cpp)
  string(MAKE_C_IDENTIFIER ${folder} unit)
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${unit})
endforeach()

# simmer_sanitized(NAME FLAGS flag... LIBRARY regex TESTS regex): the regexes choose among the
# sources of the layers and of the tests.
function(simmer_sanitized name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "LIBRARY;TESTS" "FLAGS")
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/*/*.cpp)
  simmer_select_sources(sources)
  list(FILTER sources INCLUDE REGEX "/tests/(sanitized/|${arg_TESTS})")
  set(target ${name}_sanitized)
  add_executable(${target} EXCLUDE_FROM_ALL ${sources})

  foreach(layer references kernels model cache tuner runtime)
    get_target_property(sources simmer_${layer} SOURCES)
    set(instrumented "none")
    foreach(source IN LISTS sources)
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR}/${layer})
      file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR}/${layer} ${source})
      if("${layer}/${path}" MATCHES "^(${arg_LIBRARY})")
        target_sources(${target} PRIVATE ${source})
        string(APPEND instrumented "|${path}")
      endif()
    endforeach()
    target_link_libraries(${target} PRIVATE
      "$<FILTER:$<TARGET_OBJECTS:simmer_${layer}>,EXCLUDE,dir/[./]*(${instrumented}).o$>")
    target_include_directories(${target} PRIVATE
      $<TARGET_PROPERTY:simmer_${layer},INCLUDE_DIRECTORIES>)
    add_dependencies(${target} simmer_${layer})
  endforeach()

  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_definitions(${target} PRIVATE $<TARGET_PROPERTY:cache_test,COMPILE_DEFINITIONS>)
  target_compile_options(${target} PRIVATE -O0 -g1 ${arg_FLAGS})
  target_precompile_headers(${target} PRIVATE ${SIMMER_TORCH_HEADERS} <gmock/gmock.h>)
  set_source_files_properties(${SIMMER_NOT_PRECOMPILED} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
  target_link_options(${target} PRIVATE ${arg_FLAGS} LINKER:--no-as-needed)
  target_link_libraries(${target} PRIVATE simmer_torch Eigen3::Eigen TBB::tbb
    nlohmann_json::nlohmann_json GTest::gmock GTest::gtest_main)
  set_target_properties(${target} PROPERTIES
    EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD ON UNITY_BUILD_MODE GROUP)

  # The whole job installs hooks for good, so it gets a process of its own. The two stress tests
  # would take minutes here.
  add_custom_target(sanitize_${name}
    COMMAND ${target} --gtest_brief=1 --gtest_filter=-WholeJob.*:Crowd*:*AnEndlessStream*
    COMMAND ${target} --gtest_brief=1 --gtest_filter=WholeJob.*
    VERBATIM)
endfunction()

simmer_sanitized(address
  FLAGS -fsanitize=address,undefined -fno-sanitize-recover=all
  LIBRARY "cache/|model/|references/|tuner/(validation/)?[^/]*$|runtime/(hooks/)?[^/]*$|kernels/([^/]*$|cpu_cross|cpu_layer)"
  TESTS "cache/|model/|references/|tuner/|runtime/")
simmer_sanitized(thread
  FLAGS -fsanitize=thread
  LIBRARY "cache/|references/registry|tuner/(validation/snapshot|[^/]*$)|runtime/[^/]*$"
  TESTS "runtime/(changing_shapes|memo|timeline|tuning)_|tuner/fork_gate_")

# Compiled in the ordinary way too, for the linter.
add_library(sanitized_sources OBJECT EXCLUDE_FROM_ALL options.cpp whole_job_test.cpp)
target_include_directories(sanitized_sources PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(sanitized_sources PRIVATE simmer_runtime GTest::gmock simmer_warnings)
