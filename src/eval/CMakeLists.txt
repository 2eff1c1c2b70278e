throng_layer(eval HEADERS nlohmann/json.hpp PUBLIC throng_objective throng_search PRIVATE throng_vectorised)
