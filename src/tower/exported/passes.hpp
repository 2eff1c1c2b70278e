// The forward and backward passes of an exported model. Autograd gets one block at a time, from the last to the first.
// So the gradients' all-reduce starts in a fixed order and from the rank's own thread, and a block can be computed
// again instead of kept.
#pragma once

#include <functional>
#include <memory>

#include "core/step_random.hpp"
#include "tower/exported/model.hpp"
#include "tower/tower.hpp"

namespace throng::exported {

/// How a model is run.
struct Method {
  Space space = Space::kHost;
  DType type = DType::kFloat32;  ///< of the products
  bool widens_products = false;  ///< see call_widened()
  bool recomputes = false;
  /// Both branches of a torch.cond run, and none of Throng's kernels, which in a GPU's job cannot reach the host.
  bool is_rehearsal = false;

  auto operator<=>(const Method&) const = default;
};

/// Where the entries lie. In a tower these are its Parameters.
struct Storage {
  struct Place {
    Buffer value;
    Buffer narrowed;  ///< empty if the products read fp32, and for a statistic
    Buffer gradient;  ///< empty in evaluation
  };

  std::vector<Place> places;  ///< [entries]
  Buffer statistics;          ///< holds the values of all statistics
  Buffer batch_statistics;
};

/// Its calls are those of a Tower, with the pixels in place of a batch.
class Passes {
 public:
  /// What a forward pass needs to know besides its images.
  struct MicroBatch {
    int64_t index = 0;  ///< in the global batch
    double share = 1;   ///< of the global batch
    StepRandom random;
  };

  Passes(std::shared_ptr<const Model> model, const ImageInput& image, const Method& method, const Storage& storage);
  ~Passes();

  /// Fewer images than `padded_to` are followed by blank ones.
  void embed(const Buffer& pixels, const Buffer& embeddings, int64_t padded_to = 0) const;
  /// Each micro-batch changes its own copy of the statistics, and adds its share of that to the batch's.
  void forward(const MicroBatch& micro, const Buffer& pixels, const Buffer& embeddings);
  void backward(int64_t micro, const Buffer& gradient, const std::function<void(int entry)>& finished);

  /// If set, it is called after each block of any pass.
  std::function<void()> after_block;

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

/// A tensor of the state dict that is no entry, as fp32 or int64.
struct FixedTensor {
  std::vector<float> reals;
  std::vector<int64_t> integers;
};

FixedTensor read_fixed_tensor(const pt2::Archive& archive, const std::string& name);

}  // namespace throng::exported
