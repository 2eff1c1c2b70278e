throng_layer(io PUBLIC throng_plan throng_comm HDF5::HDF5 nlohmann_json::nlohmann_json PRIVATE PkgConfig::xxHash)
