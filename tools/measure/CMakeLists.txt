add_executable(simmer_measure main.cpp case_list.cpp report.cpp stopwatch.cpp)
target_include_directories(simmer_measure PRIVATE ${PROJECT_SOURCE_DIR})
simmer_link_runtime(simmer_measure)
target_link_libraries(simmer_measure PRIVATE
  CLI11::CLI11 nlohmann_json::nlohmann_json TBB::tbb simmer_warnings)
# libtorch_cuda registers its kernels as it loads, whether or not a program names its symbols.
target_link_options(simmer_measure PRIVATE LINKER:--no-as-needed)
