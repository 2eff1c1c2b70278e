throng_layer(head HEADERS nlohmann/json.hpp PUBLIC throng_io throng_kernels throng_tensor)
