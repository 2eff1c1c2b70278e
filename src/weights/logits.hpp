// Telling a classifier's logits from an embedding. A file does not say which it gives, so its last layer's width must.
#pragma once

#include <string>

#include "weights/model_file.hpp"

namespace throng {

/// Of ImageNet-1k, -12k or -21k. throng-import has the same list.
bool is_imagenet_class_count(int64_t outputs);

/// Embeddings are nearly always a power of two or a multiple of 32 wide, and lists of classes are seldom so long.
bool is_likely_class_count(int64_t outputs);

/// For a file that ends in the linear layer `module`. `is_likely` says whether that looks like a classifier; if not,
/// this is a remark rather than a warning.
void report_last_linear(const Path& path, const std::string& module, int64_t outputs, bool is_likely,
                        const ModelOptions& options);

}  // namespace throng
