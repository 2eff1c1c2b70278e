// A 3 x 3 convolution as 36 matrix products, between the transforms of kernels/network/winograd.hpp.
#include <ATen/ops/empty.h>

#include "device/product.hpp"
#include "kernels/network/winograd.hpp"
#include "tower/native/operators/operators.hpp"

namespace throng {
namespace {

namespace winograd = kernels::winograd;

/// Room for the 36 planes of up to `most_rows` rows.
class Planes {
 public:
  Planes(int64_t most_rows, int64_t columns)
      : memory_(at::empty({winograd::kPlanes * most_rows, columns}, at::kFloat)), all_(as_buffer(memory_)) {}

  /// All planes, which have `rows` rows from now on.
  Buffer of(int64_t rows) { return all_ = as_buffer(memory_).first(winograd::kPlanes * rows); }
  Buffer all() const { return all_; }
  Buffer operator[](int plane) const { return all_.slice(Partition(all_.rows, winograd::kPlanes)[plane]); }

 private:
  at::Tensor memory_;
  Buffer all_;
};

/// The memory of one call, and its images' tiles in groups.
struct Room {
  explicit Room(const Call& call)
      : shape(call.layer().shape),
        groups(winograd_groups(call.layer(), call.input_layer().shape, call.input().size(0))),
        filters(shape.channels, call.input().size(3)),
        inputs(groups.largest(), call.input().size(3)),
        outputs(groups.largest(), shape.channels) {}

  winograd::Tiles tiles(const at::Tensor& images, int64_t group) const {
    return {as_buffer(as_rows(images)), shape.height, shape.width, groups[group]};
  }

  Shape shape;
  Partition groups;
  Planes filters;
  Planes inputs;
  Planes outputs;
};

/// Forward, or with the filters turned from the output's gradient back to the input's.
void convolve(const Call& call, Room& room, bool is_backward, const at::Tensor& from, const at::Tensor& to) {
  Planes& given = is_backward ? room.outputs : room.inputs;
  Planes& made = is_backward ? room.inputs : room.outputs;
  winograd::transform_filters(call.compiled.parameters.value(call.layer().weight), is_backward, room.filters.all());
  for (int64_t group = 0; group < room.groups.parts(); ++group) {
    winograd::transform_input(room.tiles(from, group), given.of(room.groups[group].size()));
    made.of(room.groups[group].size());
    for (int plane = 0; plane < winograd::kPlanes; ++plane) {
      multiply(given[plane], is_backward ? Factor(room.filters[plane]) : transposed(room.filters[plane]), made[plane]);
    }
    winograd::transform_output(made.all(), room.tiles(to, group));
  }
}

at::Tensor forward(const Call& call) {
  const Shape& shape = call.layer().shape;
  at::Tensor output = at::empty({call.input().size(0), shape.height, shape.width, shape.channels}, call.output_type());
  Room room(call);
  convolve(call, room, /*is_backward=*/false, call.input(), output);
  return output;
}

void backward(const Call& call, at::Tensor& gradient) {
  at::Tensor of_input = at::empty(call.input().sizes(), call.input_type());
  Room room(call);
  convolve(call, room, /*is_backward=*/true, gradient, of_input);
  fill(room.filters.all(), 0);
  for (int64_t group = 0; group < room.groups.parts(); ++group) {
    winograd::transform_input(room.tiles(call.input(), group), room.inputs.of(room.groups[group].size()));
    winograd::transform_output_gradient(room.tiles(gradient, group), room.outputs.of(room.groups[group].size()));
    for (int plane = 0; plane < winograd::kPlanes; ++plane) {
      add_product(transposed(room.outputs[plane]), room.inputs[plane], room.filters[plane]);
    }
  }
  winograd::add_filter_gradient(room.filters.all(), call.compiled.parameters.total(call.layer().weight));
  call.give(call.node().input, std::move(of_input));
}

}  // namespace

const Operator kWinogradOperator{forward, backward};

}  // namespace throng
