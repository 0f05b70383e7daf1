find_package(GTest REQUIRED)

# simmer_test(FOLDER target...) makes FOLDER_test from the .cpp files in FOLDER.
function(simmer_test folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  simmer_select_sources(sources)
  add_executable(${folder}_test ${sources})
  target_include_directories(${folder}_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${folder}_test PRIVATE ${ARGN} GTest::gmock GTest::gtest_main simmer_warnings)
  target_compile_options(${folder}_test PRIVATE -Og) # the least that the precompiled header allows
  # libtorch_cuda registers its kernels as it loads, whether or not a test names its symbols.
  target_link_options(${folder}_test PRIVATE LINKER:--no-as-needed)
  # Ops register themselves, so nothing refers to them.
  set_target_properties(${folder}_test PROPERTIES LINK_LIBRARY_OVERRIDE_simmer_references WHOLE_ARCHIVE)
  simmer_unity(${folder}_test)
  add_test(NAME ${folder} COMMAND ${folder}_test)
endfunction()

simmer_test(references simmer_references)
simmer_test(model simmer_fit)
simmer_test(cache simmer_cache)
simmer_test(tuner simmer_tuner simmer_fit TBB::tbb)
foreach(folder kernels runtime)
  simmer_test(${folder})
  simmer_link_runtime(${folder}_test)
endforeach()
foreach(folder references tuner kernels runtime)
  simmer_precompile(${folder}_test)
endforeach()

if(SIMMER_CUDA AND SIMMER_TORCH_VERSION VERSION_GREATER 2.9)
  file(GLOB timings CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/model/timings/*.jsonl)
  add_test(NAME model_evaluation COMMAND simmer_costs evaluate ${timings}
    --untouched=${PROJECT_SOURCE_DIR}/model/untouched.jsonl)
else()
  add_test(NAME model_evaluation COMMAND ${CMAKE_COMMAND} -E echo
    "SKIPPED model_evaluation: a build for the CPU alone, or for torch 2.9, lacks timed candidates")
  set_tests_properties(model_evaluation PROPERTIES SKIP_REGULAR_EXPRESSION SKIPPED)
endif()

add_subdirectory(catalogue)
add_subdirectory(commands)
add_subdirectory(gate)
add_subdirectory(process)
add_subdirectory(sanitized)
