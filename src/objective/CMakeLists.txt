throng_layer(objective HEADERS nlohmann/json.hpp PUBLIC throng_data throng_weights)
