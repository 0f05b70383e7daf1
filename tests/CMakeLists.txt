find_package(GTest REQUIRED)

# simmer_test(FOLDER target...) makes FOLDER_test from the .cpp files in FOLDER.
function(simmer_test folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT sources)
    return()
  endif()
  add_executable(${folder}_test ${sources})
  target_include_directories(${folder}_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${folder}_test PRIVATE ${ARGN} GTest::gmock GTest::gtest_main simmer_warnings)
  add_test(NAME ${folder} COMMAND ${folder}_test)
endfunction()

simmer_test(cache simmer_cache)

if(TARGET simmer_core)
  add_subdirectory(process)
endif()
