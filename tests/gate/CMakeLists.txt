# The gate needs no torch, and can be opened only once in a process.

file(GLOB gate_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/runtime/gate/*.cpp)
add_library(gate_objects OBJECT ${gate_sources})
target_include_directories(gate_objects PUBLIC ${PROJECT_BINARY_DIR}/layers/runtime)
target_link_libraries(gate_objects PUBLIC ${CMAKE_DL_LIBS} simmer_warnings)
set_target_properties(gate_objects PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

# mock_driver(NAME DEFINITION...) makes lib/NAME/libcuda.so.1.
function(mock_driver name)
  add_library(${name} SHARED mock_driver.cpp)
  target_compile_definitions(${name} PRIVATE ${ARGN})
  target_compile_options(${name} PRIVATE -O0 -falign-functions=16) # so that its functions begin like the driver's
  target_link_options(${name} PRIVATE LINKER:--hash-style=both)
  set_target_properties(${name} PROPERTIES OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${name})
endfunction()

mock_driver(mock_driver)
mock_driver(mock_driver_in_use HAS_CONTEXT)
mock_driver(mock_driver_of_odd_code HAS_ODD_CODE)

add_executable(gate_test gate_test.cpp)
target_link_libraries(gate_test PRIVATE gate_objects mock_driver GTest::gmock GTest::gtest_main)
target_compile_definitions(gate_test PRIVATE LIBRARIES="${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")
# With the old tags the mock comes before LD_LIBRARY_PATH, where NVIDIA's images name the driver.
target_link_options(gate_test PRIVATE LINKER:-z,now LINKER:--disable-new-dtags)
add_dependencies(gate_test mock_driver_in_use mock_driver_of_odd_code)
add_test(NAME gate COMMAND gate_test)

if(SIMMER_CUDA)
  cmake_path(GET SIMMER_cudart_LIBRARY PARENT_PATH folder)
  find_library(SIMMER_cupti_LIBRARY libcupti.so.${SIMMER_CUDA} HINTS ${folder})
  find_path(SIMMER_CUPTI_INCLUDE_DIR cupti.h HINTS ${SIMMER_cuda_h_INCLUDE_DIR} ${folder}/../include)
  if(SIMMER_cupti_LIBRARY AND SIMMER_CUPTI_INCLUDE_DIR)
    add_library(witness MODULE cuda/witness.cpp)
    target_include_directories(witness SYSTEM PRIVATE
      ${SIMMER_CUPTI_INCLUDE_DIR} ${SIMMER_cuda_h_INCLUDE_DIR} ${SIMMER_crt_host_defines_h_INCLUDE_DIR})
    target_link_libraries(witness PRIVATE gate_objects ${SIMMER_cupti_LIBRARY})
  endif()
endif()
