throng_layer(weights HEADERS nlohmann/json.hpp PUBLIC throng_tower)
