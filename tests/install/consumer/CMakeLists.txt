# A user's project. The tests copy it out of the checkout, with product.cpp and headers.cpp beside it.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(WAY STREQUAL find_package)
  find_package(simmer 0.1 REQUIRED)
elseif(WAY STREQUAL add_subdirectory)
  # The folders that FetchContent uses, so that one way can take over the other's objects.
  add_subdirectory(${CMAKE_BINARY_DIR}/_deps/simmer-src _deps/simmer-build EXCLUDE_FROM_ALL)
else()
  include(FetchContent)
  FetchContent_Declare(simmer GIT_REPOSITORY ${REPOSITORY} GIT_TAG main)
  FetchContent_MakeAvailable(simmer)
endif()

add_executable(train product.cpp headers.cpp)
target_compile_features(train PRIVATE cxx_std_20)
target_include_directories(train SYSTEM PRIVATE
  ${TORCH_DIR}/include ${TORCH_DIR}/include/torch/csrc/api/include)
target_link_options(train PRIVATE LINKER:--as-needed LINKER:--allow-shlib-undefined)
target_link_libraries(train PRIVATE
  ${TORCH_DIR}/lib/libtorch_cpu.so ${TORCH_DIR}/lib/libc10.so simmer::simmer)
