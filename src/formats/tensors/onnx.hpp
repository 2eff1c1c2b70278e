// Writes an ONNX model of one input and one output, whose first dimension is free.
#pragma once

#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "formats/bytes/protobuf.hpp"
#include "formats/tensors/tensor_file.hpp"

namespace throng {

constexpr int64_t kOnnxOpset = 17;

class OnnxGraph {
 public:
  using Attribute = std::pair<std::string, std::variant<int64_t, float, std::vector<int64_t>>>;

  /// The model's input or output. Its shape is that of one sample, without the batch dimension.
  struct Port {
    std::string name;
    std::vector<int64_t> shape;
  };

  /// `weight_bytes` is about what the constants will take. Throws an InputError if one file cannot hold so much.
  explicit OnnxGraph(int64_t weight_bytes);

  /// These return the name of the new value. Nodes are added in the order in which they run.
  std::string constant(const NamedTensor& tensor);
  std::string constant(float value);
  std::string constant(const std::vector<int64_t>& values);
  std::string node(const std::string& op, const std::vector<std::string>& inputs,
                   const std::vector<Attribute>& attributes = {});

  /// `result` is the value that leaves as `output`. Replaces `path` in one step.
  void write(const Path& path, const Port& input, const std::string& result, const Port& output,
             const Metadata& metadata) &&;

 private:
  std::string new_name(const std::string& stem) { return fmt::format("{}_{}", stem, values_++); }
  void add_node(const std::string& op, const std::vector<std::string>& inputs, const std::string& output,
                const std::vector<Attribute>& attributes);

  ProtoMessage graph_;
  int64_t values_ = 0;
};

}  // namespace throng
