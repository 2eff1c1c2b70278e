throng_layer(run HEADERS nlohmann/json.hpp PUBLIC throng_eval throng_train PRIVATE PkgConfig::xxHash)
