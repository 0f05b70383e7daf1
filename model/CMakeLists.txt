simmer_layer(model)
target_link_libraries(simmer_model PRIVATE Eigen3::Eigen)
simmer_embed(simmer_model ${CMAKE_CURRENT_SOURCE_DIR}/prior.txt)
