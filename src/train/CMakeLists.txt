throng_layer(train HEADERS nlohmann/json.hpp PUBLIC throng_objective)
