add_library(simmer_warnings INTERFACE)
# g++ 12 reports false overlaps in std::string's operator+.
target_compile_options(simmer_warnings INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)

# simmer_layer(NAME [USES target...] [EXCLUDE regex]) makes simmer_NAME from every .cpp file under
# the current folder.
#
# A layer sees only its own headers and those of the layers that it uses, so an include against the
# dependency arrows fails to compile.
function(simmer_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "EXCLUDE" "USES")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  if(arg_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX ${arg_EXCLUDE})
  endif()
  simmer_select_sources(sources)
  set(view ${PROJECT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${view})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${view}/${name} SYMBOLIC)

  add_library(simmer_${name} STATIC ${sources})
  target_include_directories(simmer_${name} PUBLIC ${view})
  target_compile_options(simmer_${name} PRIVATE -fno-plt) # one page fewer for each call into torch
  target_link_libraries(simmer_${name} PUBLIC ${arg_USES} simmer_fmt PRIVATE simmer_warnings)
  # Before glibc 2.34 these are libraries of their own.
  target_link_libraries(simmer_${name} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  simmer_unity(simmer_${name})
  if(arg_USES MATCHES "simmer_(torch|references|tuner)")
    simmer_precompile(simmer_${name})
  endif()
endfunction()

# simmer_embed(TARGET FILE...) lets TARGET's sources `#include "FILE.inc"`: FILE's text as a string
# literal.
function(simmer_embed target)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/embedded)
  foreach(file IN LISTS ARGN)
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${file})
    file(READ ${file} text)
    file(CONFIGURE OUTPUT ${folder}/${name}.inc CONTENT "R\"embedded(@text@)embedded\"\n" @ONLY)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  endforeach()
  target_include_directories(${target} PRIVATE ${folder})
endfunction()
