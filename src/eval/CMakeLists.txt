throng_layer(eval HEADERS nlohmann/json.hpp PUBLIC throng_data throng_weights throng_search PRIVATE throng_vectorised)
