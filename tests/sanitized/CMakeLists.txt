# `tools/dev sanitize`: the C++ tests, with our own code instrumented. Every source is, unless it is
# excluded below. The excluded ones come from this build's ordinary objects.

block(PROPAGATE SIMMER_CUDA_FOLDERS) # which only a build without CUDA works out
  set(SIMMER_CUDA 0)
  include(${PROJECT_SOURCE_DIR}/cmake/OptionalCuda.cmake)
endblock()

# The test programs and our libraries that they need are the parts.
get_directory_property(waiting DIRECTORY .. BUILDSYSTEM_TARGETS)
while(waiting)
  list(POP_FRONT waiting target)
  set(is_imported ON) # as a library is that has only a name
  if(TARGET ${target})
    get_target_property(type ${target} TYPE)
    get_target_property(is_imported ${target} IMPORTED)
  endif()
  if(is_imported OR type STREQUAL INTERFACE_LIBRARY)
    list(APPEND libraries ${target})
  elseif(NOT target IN_LIST parts)
    list(APPEND parts ${target})
    get_property(needs TARGET ${target} PROPERTY LINK_LIBRARIES)
    list(FILTER needs EXCLUDE REGEX "^::@") # CMake's note of the folder that added them
    list(APPEND waiting ${needs})
  endif()
endwhile()
list(REMOVE_DUPLICATES libraries)

# simmer_instrument(TARGET PART EXCLUDED) compiles PART's sources into TARGET. If EXCLUDED matches
# all sources of a library's unit, that is linked as it is. A test that it matches is left out.
function(simmer_instrument target part excluded)
  get_target_property(base ${part} SOURCE_DIR)
  get_target_property(type ${part} TYPE)
  get_target_property(sources ${part} SOURCES)
  set(objects "")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${base})
    foreach(name COMPILE_DEFINITIONS COMPILE_OPTIONS LANGUAGE SKIP_PRECOMPILE_HEADERS
                 SKIP_UNITY_BUILD_INCLUSION UNITY_GROUP)
      get_property(${name} SOURCE ${source} TARGET_DIRECTORY ${part} PROPERTY ${name})
      if(${name})
        set_property(SOURCE ${source} PROPERTY ${name} ${${name}})
      endif()
    endforeach()
    file(RELATIVE_PATH object ${base} ${source})
    if(UNITY_GROUP AND NOT (SKIP_UNITY_BUILD_INCLUSION OR COMPILE_OPTIONS OR COMPILE_DEFINITIONS
                            OR type STREQUAL EXECUTABLE))
      set(object Unity/unity_${UNITY_GROUP}_cxx.cxx)
    endif()
    list(APPEND sources_of_${object} ${source})
    file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR} ${source})
    if(NOT path MATCHES "${excluded}" AND NOT object IN_LIST objects)
      list(APPEND objects ${object})
    endif()
  endforeach()
  foreach(object IN LISTS objects)
    target_sources(${target} PRIVATE ${sources_of_${object}})
    if(part MATCHES "^simmer_(cache|tuner)$") # both sanitizers pay for each unit of these
      set_property(SOURCE ${sources_of_${object}} PROPERTY UNITY_GROUP ${part})
    endif()
  endforeach()
  if(type STREQUAL STATIC_LIBRARY)
    list(JOIN objects "|" objects)
    target_link_libraries(${target} PRIVATE
      "$<FILTER:$<TARGET_OBJECTS:${part}>,EXCLUDE,dir/[./]*(${objects}).o$>")
    add_dependencies(${target} ${part})
  endif()
  target_include_directories(${target} PRIVATE $<TARGET_PROPERTY:${part},INCLUDE_DIRECTORIES>)
  target_compile_definitions(${target} PRIVATE $<TARGET_PROPERTY:${part},COMPILE_DEFINITIONS>)
endfunction()

# simmer_sanitized(NAME FLAGS flag... EXCLUDE regex...): a regex is for the start of a path.
function(simmer_sanitized name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FLAGS;EXCLUDE")
  foreach(regex IN LISTS arg_EXCLUDE)
    string(REGEX MATCH "^[a-z]+" layer ${regex})
    file(GLOB_RECURSE matches RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/${layer}/*.cpp)
    list(FILTER matches INCLUDE REGEX "^${regex}")
    if(NOT matches)
      message(FATAL_ERROR "The ${name} sanitizer's exclusion '${regex}' matches no source.")
    endif()
  endforeach()
  list(JOIN arg_EXCLUDE "|" excluded)

  set(target ${name}_sanitized)
  add_executable(${target} EXCLUDE_FROM_ALL options.cpp whole_job_test.cpp)
  foreach(part IN LISTS parts)
    # What needs CUDA does not run here. Tests say so themselves, and skip.
    simmer_instrument(${target} ${part} "^(${excluded})|${SIMMER_CUDA_FOLDERS}")
  endforeach()
  target_compile_options(${target} PRIVATE -O0 -g1 ${arg_FLAGS})
  target_precompile_headers(${target} PRIVATE ${SIMMER_TORCH_HEADERS} <gmock/gmock.h>)
  target_link_options(${target} PRIVATE ${arg_FLAGS} LINKER:--no-as-needed)
  target_link_libraries(${target} PRIVATE ${libraries})
  set_target_properties(${target} PROPERTIES
    EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD ON UNITY_BUILD_MODE GROUP)

  # The whole job installs hooks for good, so it gets a process of its own. The two stress tests
  # would take minutes here.
  add_custom_target(sanitize_${name}
    COMMAND ${target} --gtest_brief=1 --gtest_filter=-WholeJob.*:Crowd*:*AnEndlessStream*
    COMMAND ${target} --gtest_brief=1 --gtest_filter=WholeJob.*
    VERBATIM)
endfunction()

# It is mostly Python that drives these parts of the runtime, and the kernels' tests take too long.
set(out_of_reach runtime/bridge/ runtime/custom/ runtime/fused/ tests/kernels/)

simmer_sanitized(address
  FLAGS -fsanitize=address,undefined -fno-sanitize-recover=all
  EXCLUDE ${out_of_reach} kernels/.*/eigen_gemm)
# The threads meet in the tuner, the cache and the router, and the runtime's tests drive all three.
simmer_sanitized(thread
  FLAGS -fsanitize=thread
  EXCLUDE ${out_of_reach} kernels/ model/ references/chain/ references/ops/ references/support/
          runtime/hooks/ tools/ tests/cache/ tests/model/ tests/references/ tests/runtime/recorder_
          "tests/tuner/(comparison|error_rule|mutation|predictor|repeat|smaller_case|validator)_")

add_custom_target(sanitized DEPENDS address_sanitized thread_sanitized)

# Compiled in the ordinary way too, for the linter.
add_library(sanitized_sources OBJECT EXCLUDE_FROM_ALL options.cpp whole_job_test.cpp)
target_include_directories(sanitized_sources PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(sanitized_sources PRIVATE simmer_runtime TBB::tbb GTest::gmock simmer_warnings)
