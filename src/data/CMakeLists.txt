throng_layer(data HEADERS nlohmann/json.hpp PUBLIC throng_formats throng_device PRIVATE PkgConfig::xxHash throng_vectorised)
