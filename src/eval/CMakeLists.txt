throng_layer(eval HEADERS nlohmann/json.hpp PUBLIC throng_data throng_backbone throng_head PRIVATE throng_vectorised)
