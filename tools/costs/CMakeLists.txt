# The tests fit priors too.
add_library(simmer_fit STATIC EXCLUDE_FROM_ALL fit.cpp)
target_include_directories(simmer_fit PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(simmer_fit PUBLIC simmer_model PRIVATE Eigen3::Eigen simmer_warnings)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/fit\\.cpp$")
add_executable(simmer_costs ${sources})
simmer_link_runtime(simmer_costs)
simmer_precompile(simmer_costs)
target_link_libraries(simmer_costs PRIVATE
  simmer_fit CLI11::CLI11 nlohmann_json::nlohmann_json simmer_warnings)
