simmer_layer(model)
target_link_libraries(simmer_model PRIVATE Eigen3::Eigen)
