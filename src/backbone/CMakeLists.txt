throng_layer(backbone PUBLIC throng_formats throng_kernels throng_tensor PRIVATE torch)
