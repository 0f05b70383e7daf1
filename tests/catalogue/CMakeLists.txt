add_library(cpp_ops MODULE cpp_ops.cpp)
target_include_directories(cpp_ops PRIVATE ${PROJECT_SOURCE_DIR}/runtime/include)
target_link_libraries(cpp_ops PRIVATE simmer_torch simmer_warnings)
target_compile_options(cpp_ops PRIVATE -O0)
