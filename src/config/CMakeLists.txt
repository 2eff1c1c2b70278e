find_package(tomlplusplus 3.3 REQUIRED)
throng_layer(config PUBLIC throng_core PRIVATE tomlplusplus::tomlplusplus)
