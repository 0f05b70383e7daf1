# `simmer report`, which needs no torch.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
file(GLOB parts CONFIGURE_DEPENDS page/* third_party/*.js third_party/*.txt)
target_sources(simmer_command PRIVATE ${sources})
target_link_libraries(simmer_command PRIVATE nlohmann_json::nlohmann_json)
simmer_embed(simmer_command ${parts})
