add_executable(planted_helper planted_helper.cpp $<TARGET_OBJECTS:simmer_helper>)
simmer_link_runtime(planted_helper)
target_link_libraries(planted_helper PRIVATE simmer_cli TBB::tbb simmer_warnings)
target_link_options(planted_helper PRIVATE LINKER:--no-as-needed)
