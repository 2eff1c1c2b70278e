throng_layer(tensor PUBLIC throng_core PRIVATE torch throng_cuda)
