# A user's project. The test copies it out of the checkout, with programs/product.cpp beside it.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(simmer 0.1 REQUIRED)

add_executable(train product.cpp)
target_compile_features(train PRIVATE cxx_std_17)
target_include_directories(train SYSTEM PRIVATE ${TORCH_DIR}/include)
target_link_options(train PRIVATE LINKER:--as-needed)
target_link_libraries(train PRIVATE
  ${TORCH_DIR}/lib/libtorch_cpu.so ${TORCH_DIR}/lib/libc10.so simmer::simmer)
