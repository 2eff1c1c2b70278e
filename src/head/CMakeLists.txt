throng_layer(head PUBLIC throng_io throng_kernels throng_tensor)
