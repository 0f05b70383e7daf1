simmer_layer(cache USES nlohmann_json::nlohmann_json)
