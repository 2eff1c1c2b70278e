throng_layer(data HEADERS nlohmann/json.hpp PUBLIC throng_formats PRIVATE PkgConfig::xxHash throng_vectorised)
