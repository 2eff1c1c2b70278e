// The deck's [backbone].
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace throng {

enum class Family { kIResNet, kAdaFaceIr, kMobileFaceNet, kVit, kResNet, kBottleneckResNet, kExported };
enum class Operators { kAuto, kFused, kStock };
enum class Products { kAuto, kNative, kWidened };

struct BackboneSettings {
  std::string arch = "iresnet";
  std::vector<int64_t> widths{64, 128, 256, 512};
  std::vector<int64_t> depths{2, 2, 2, 2};
  int64_t embedding = 512;
  bool bgr = false;         ///< the colour order that the network takes
  bool fc = true;           ///< false: a ResNet, or an exported model, ends at its pooled features
  int64_t last_stride = 2;  ///< of a ResNet's last stage
  /// The deck's data.mean and data.std: one number, or red's, green's and blue's. Empty for the family's own.
  std::vector<double> mean;
  std::vector<double> deviation;
  double dropout = 0;
  double drop_path = 0;
  double mask_ratio = 0;
  bool sync_batch_norm = false;
  bool recompute = false;
  Operators operators = Operators::kAuto;
  Products products = Products::kAuto;
  std::string init;  ///< see weights/initial_weights.hpp
  bool init_partial = false;
  bool init_averaged = false;
  bool drop_classifier = false;
  int64_t freeze_steps = 0;
  bool freeze_norm_stats = false;
  std::vector<std::string> lock;  ///< see tower/locking.hpp
};

/// The backbone.arch of a network that is a torch.export graph, from backbone.init.
constexpr const char* kExportedArch = "exported";

constexpr int64_t kVitPatch = 9;
constexpr int64_t kVitHeads = 8;

/// What `backbone.arch` may be.
std::vector<std::string> architecture_names();
Family family_of(const std::string& arch);
bool is_resnet(const BackboneSettings& settings);
/// The size of a ResNet's pooled features.
int64_t pooled_width(const BackboneSettings& settings);
/// The family's name without a size, which takes any widths and depths. MobileFaceNet has only the one.
std::string family_name(Family family);
/// An architecture's published settings. One without a size in its name has those of its smallest member.
BackboneSettings architecture_defaults(const std::string& arch);

}  // namespace throng
