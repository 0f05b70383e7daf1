simmer_layer(tuner USES simmer_references simmer_model simmer_cache)
target_link_libraries(simmer_tuner PRIVATE TBB::tbb)
