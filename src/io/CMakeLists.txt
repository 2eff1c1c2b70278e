throng_layer(io HEADERS nlohmann/json.hpp PUBLIC throng_plan throng_comm HDF5::HDF5 nlohmann_json::nlohmann_json PRIVATE PkgConfig::xxHash)
