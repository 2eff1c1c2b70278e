#include "formats/tensors/onnx.hpp"

#include "core/text.hpp"
#include "core/units.hpp"

namespace throng {
namespace {

// The numbers of onnx.proto's fields and constants.
// clang-format off
namespace model { enum { kIrVersion = 1, kProducer = 2, kGraph = 7, kOpsetImport = 8, kMetadata = 14 }; }
namespace graph { enum { kNode = 1, kName = 2, kInitializer = 5, kInput = 11, kOutput = 12 }; }
namespace node { enum { kInput = 1, kOutput = 2, kName = 3, kOpType = 4, kAttribute = 5 }; }
namespace attribute { enum { kName = 1, kFloat = 2, kInt = 3, kInts = 8, kType = 20 }; }
namespace attribute_type { enum { kFloat = 1, kInt = 2, kInts = 7 }; }
namespace tensor { enum { kDims = 1, kDataType = 2, kName = 8, kRawData = 9 }; }
namespace data_type { enum { kFloat = 1, kInt64 = 7 }; }
namespace value_info { enum { kName = 1, kType = 2, kTensorType = 1, kElemType = 1, kShape = 2 }; }
namespace shape { enum { kDim = 1, kDimValue = 1, kDimParam = 2 }; }
namespace pair { enum { kKey = 1, kValue = 2 }; }
// clang-format on

constexpr int64_t kIrVersion = 8;
constexpr int64_t kRoomForNodes = 16 * kMiB;

ProtoMessage encoded(const OnnxGraph::Attribute& given) {
  ProtoMessage message;
  message.text(attribute::kName, given.first);
  if (const auto* integer = std::get_if<int64_t>(&given.second)) {
    return message.integer(attribute::kInt, *integer).integer(attribute::kType, attribute_type::kInt);
  }
  if (const auto* real = std::get_if<float>(&given.second)) {
    return message.real(attribute::kFloat, *real).integer(attribute::kType, attribute_type::kFloat);
  }
  for (const int64_t value : std::get<std::vector<int64_t>>(given.second)) message.integer(attribute::kInts, value);
  return message.integer(attribute::kType, attribute_type::kInts);
}

ProtoMessage encoded(const OnnxGraph::Port& port) {
  ProtoMessage dimensions;
  dimensions.message(shape::kDim, ProtoMessage().text(shape::kDimParam, "batch"));
  for (const int64_t size : port.shape) dimensions.message(shape::kDim, ProtoMessage().integer(shape::kDimValue, size));
  return dimensions.wrap(value_info::kShape)
      .integer(value_info::kElemType, data_type::kFloat)
      .wrap(value_info::kTensorType)
      .wrap(value_info::kType)
      .text(value_info::kName, port.name);
}

}  // namespace

OnnxGraph::OnnxGraph(int64_t weight_bytes) {
  if (weight_bytes + kRoomForNodes >= 2 * kGiB) {
    throw InputError("the weights take {}, and an ONNX file holds under 2 GiB. Export to .pt or .safetensors.",
                     format_bytes(weight_bytes));
  }
  graph_.reserve(weight_bytes + kRoomForNodes);
}

std::string OnnxGraph::constant(const NamedTensor& given) {
  ProtoMessage message;
  for (const int64_t size : given.shape) message.integer(tensor::kDims, size);
  message.integer(tensor::kDataType, given.values.type == DType::kInt64 ? data_type::kInt64 : data_type::kFloat);
  graph_.message(graph::kInitializer, message.text(tensor::kName, given.name).text(tensor::kRawData, given.bytes()));
  return given.name;
}

std::string OnnxGraph::constant(float value) {
  return constant(NamedTensor{new_name("constant"), {}, host_buffer(std::span(&value, 1))});
}

std::string OnnxGraph::constant(const std::vector<int64_t>& values) {
  return constant(NamedTensor{new_name("constant"), {std::ssize(values)}, host_buffer(values)});
}

std::string OnnxGraph::node(const std::string& op, const std::vector<std::string>& inputs,
                            const std::vector<Attribute>& attributes) {
  // In lower case: insightface takes early nodes named "Sub..." and "Mul..." for a normalisation inside the model.
  std::string name = new_name(lower_case(op));
  add_node(op, inputs, name, attributes);
  return name;
}

void OnnxGraph::add_node(const std::string& op, const std::vector<std::string>& inputs, const std::string& output,
                         const std::vector<Attribute>& attributes) {
  ProtoMessage message;
  for (const std::string& input : inputs) message.text(node::kInput, input);
  message.text(node::kOutput, output).text(node::kName, output).text(node::kOpType, op);
  for (const Attribute& each : attributes) message.message(node::kAttribute, encoded(each));
  graph_.message(graph::kNode, message);
}

void OnnxGraph::write(const Path& path, const Port& input, const std::string& result, const Port& output,
                      const Metadata& metadata) && {
  add_node("Identity", {result}, output.name, {});
  graph_.text(graph::kName, "throng").message(graph::kInput, encoded(input)).message(graph::kOutput, encoded(output));
  ProtoMessage& file = graph_.wrap(model::kGraph);
  file.integer(model::kIrVersion, kIrVersion).text(model::kProducer, "Throng");
  file.message(model::kOpsetImport, ProtoMessage().text(pair::kKey, "").integer(pair::kValue, kOnnxOpset));
  for (const auto& [key, value] : metadata) {
    file.message(model::kMetadata, ProtoMessage().text(pair::kKey, key).text(pair::kValue, value));
  }
  write_file(path, file.bytes());
}

}  // namespace throng
