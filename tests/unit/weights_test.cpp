#include "comm/mpi_collectives.hpp"
#include "core/random.hpp"
#include "formats/tensors/torch_file.hpp"
#include "support/fixture.hpp"
#include "tower/native/native_spec.hpp"
#include "train/replica.hpp"
#include "weights/export.hpp"
#include "weights/import.hpp"
#include "weights/initial_weights.hpp"
#include "weights/recognise.hpp"

namespace throng::test {
namespace {

using testing::ElementsAre;

Network network_of(const std::string& arch, ImageSize size, const std::vector<int64_t>& widths = {8, 16},
                   const std::vector<int64_t>& depths = {2, 1}) {
  BackboneSettings settings = architecture_defaults(arch);
  settings.widths = widths;
  settings.depths = depths;
  settings.embedding = 24;
  return describe_network(settings, {size});
}

Network network_of(const std::string& arch, int64_t side, const std::vector<int64_t>& widths = {8, 16},
                   const std::vector<int64_t>& depths = {2, 1}) {
  return network_of(arch, ImageSize::square(side), widths, depths);
}

Model random_model(const Network& network, uint64_t seed = 1) {
  Model model{std::make_shared<NativeSpec>(network), {.batches_tracked = 7}};
  for (const Entry& entry : network.entries) {
    const Random random(seed, entry.name);
    std::vector<float>& values =
        model.weights.values.emplace_back(entry.role == Entry::Role::kCounter ? 0 : entry.size());
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = random.uniform(i, 0.01F, 0.1F);
  }
  return model;
}

/// As another program would save it: no metadata, and no counters.
std::vector<NamedTensor> state_dict(const Model& model, const std::string& prefix = "") {
  std::vector<NamedTensor> tensors;
  for (size_t i = 0; i < model.weights.values.size(); ++i) {
    const Entry& entry = model.tower->entries[i];
    if (!model.weights.values[i].empty())
      tensors.push_back({prefix + entry.name, entry.shape, host_buffer(model.weights.values[i])});
  }
  return tensors;
}

Path saved(const std::vector<NamedTensor>& tensors) {
  Path path = scratch_folder() / "model.pt";
  write_torch_file(path, tensors, {});
  return path;
}

/// Only the names and shapes, which spares the published networks their gigabytes.
Recognised recognise_shapes(const Network& network, const ModelOptions& options = {}) {
  TensorFile file{MappedFile("tests/fixtures/small.toml", "any file")};
  for (const Entry& entry : network.entries) file.tensors.push_back({entry.name, StoredType::kFloat32, entry.shape});
  return recognise(file, options);
}

TEST(Recognition, TellsEveryPublishedNetworkFromItsShapes) {
  for (const std::string& arch : architecture_names()) {
    if (arch == kExportedArch) continue;
    const ImageSize size = ImageSize::square(arch.starts_with("resnet") ? 224 : 112);
    const Network network = describe_network(architecture_defaults(arch), {size});
    const Network found = recognise_shapes(network).network;
    EXPECT_EQ(family_of(found.settings.arch), family_of(arch)) << arch;
    EXPECT_EQ(found.settings.widths, network.settings.widths) << arch;
    EXPECT_EQ(found.settings.depths, network.settings.depths) << arch;
    EXPECT_EQ(found.settings.bgr, network.settings.bgr) << arch;
    EXPECT_EQ(found.framing.size, size) << arch;
  }
  EXPECT_EQ(summary_of(recognise_shapes(describe_network(architecture_defaults("iresnet50"), {})).network),
            "iresnet50, 512 dimensions, 112 x 112 RGB");
}

TEST(Recognition, InfersTheInputSizeOrTakesOneThatFits) {
  const Network network = network_of("iresnet", 30);
  EXPECT_EQ(recognise_shapes(network).network.framing.size, ImageSize::square(32));
  EXPECT_EQ(recognise_shapes(network, {.input_size = ImageSize{30, 29}}).network.framing.size, (ImageSize{30, 29}));
  EXPECT_THAT([&] { recognise_shapes(network, {.input_size = ImageSize::square(64)}); },
              fails_with("32 pixels", "--input-size"));
  EXPECT_EQ(recognise_shapes(network_of("vit", 36, {16}, {2})).network.framing.size, ImageSize::square(36));
  EXPECT_THAT([&] { recognise_shapes(network_of("vit", 9, {16}, {2}), {.input_size = ImageSize::square(4)}); },
              fails_with("9 pixels"));
}

TEST(Recognition, AsksForASizeOfWhichTheShapesShowOnlyTheArea) {
  for (const Network& network : {network_of("iresnet", {16, 32}), network_of("vit", {18, 27}, {16}, {2})}) {
    const Path path = saved(state_dict(random_model(network)));
    EXPECT_THAT([&] { read_model(path, {}); }, fails_with("not square", "--input-size HEIGHT,WIDTH"));
    EXPECT_EQ(read_model(path, {.input_size = network.framing.size}).tower->image.framing, network.framing);
    EXPECT_THAT([&] { read_model(path, {.input_size = ImageSize{64, 32}}); }, fails_with("do not fit 64 x 32"));
  }
  const Recognised mobile = recognise_shapes(describe_network(architecture_defaults("mobilefacenet"), {{112, 96}}));
  EXPECT_EQ(mobile.network.framing.size, (ImageSize{112, 96}));
  EXPECT_FALSE(mobile.lacks_size);
}

TEST(Recognition, SurvivesAnyMissingOrMisshapenEntry) {
  for (const Network& network : {network_of("iresnet", 16), network_of("adaface_ir", 16), network_of("resnet", 16),
                                 network_of("resnet_bottleneck", 16), network_of("vit", 18, {16}, {2})}) {
    for (size_t i = 0; i < network.entries.size(); ++i) {
      for (const std::vector<int64_t>& shape : {std::vector<int64_t>{}, {0, 0, 0, 0}, {1, 1, 1}}) {
        Network damaged = network;
        damaged.entries[i].shape = shape;
        if (shape.empty()) damaged.entries[i].name = "other";
        ASSERT_EQ(family_of(recognise_shapes(damaged).network.settings.arch), family_of(network.settings.arch))
            << network.entries[i].name;
      }
    }
  }
}

TEST(Import, TakesTheColourOrderFromThePrefixOrTheOption) {
  const Model model = random_model(network_of("adaface_ir", 16));
  for (const auto& [prefix, bgr] : std::map<std::string, bool>{
           {"", true}, {"state_dict.model.", true}, {"net.", false}, {"module.net.", false}, {"model.net.", false}}) {
    const Path path = saved(state_dict(model, prefix));
    const Model read = read_model(path, {});
    EXPECT_EQ(read.tower->image.bgr, bgr) << prefix;
    EXPECT_EQ(read.weights.values, model.weights.values) << prefix;
    EXPECT_EQ(read_model(path, {.bgr = !bgr}).tower->image.bgr, !bgr) << prefix;
    EXPECT_EQ(recognise(open_tensor_file(path, "the model"), {}).warnings.size(), prefix.empty() ? 1 : 0) << prefix;
  }
}

TEST(Import, TakesTheFirstOfTwoNetworksAndSaysSo) {
  const Model first = random_model(network_of("iresnet", 16), 1);
  const Model second = random_model(network_of("iresnet", 16), 2);
  std::vector<NamedTensor> tensors = state_dict(first);
  for (const NamedTensor& tensor : state_dict(second, "ema.")) tensors.push_back(tensor);
  const Path path = saved(tensors);
  EXPECT_EQ(read_model(path, {}).weights.values, first.weights.values);
  EXPECT_THAT(recognise(open_tensor_file(path, "the model"), {}).warnings, ElementsAre(testing::HasSubstr("ema.")));
}

TEST(Import, ListsTheEntriesAtFault) {
  Model model = random_model(network_of("iresnet", 16));
  std::vector<NamedTensor> tensors = state_dict(model);
  std::ranges::find(tensors, "layer1.1.bn2.bias", &NamedTensor::name)->name = "layer1.1.se.bias";
  std::ranges::find(tensors, "bn2.weight", &NamedTensor::name)->shape = {4, 4};
  EXPECT_THAT([&] { read_model(saved(tensors), {}); },
              fails_with("missing: layer1.1.bn2.bias [8]", "unexpected: layer1.1.se.bias [8]",
                         "wrong shape: bn2.weight is [4, 4] in the file, and needs [16]"));

  model.weights.values[0][3] = NAN;
  EXPECT_THAT([&] { read_model(saved(state_dict(model)), {}); }, fails_with("not finite: conv1.weight"));
  EXPECT_THAT([&] { read_model(saved({tensors[0]}), {}); }, fails_with("no network", "\"conv1.weight\" [8, 3, 3, 3]"));
  EXPECT_THAT([&] { read_model(saved({}), {}); }, fails_with("no state dict"));
}

TEST(Export, KeepsWhatShapesCannotShow) {
  Network network = network_of("adaface_ir", {13, 27}, {8, 8, 16}, {2, 1, 1});
  network.framing = {{13, 27}, 224.0 / 235, Filter::kCubic, CropRounding::kDown};
  network.settings.bgr = false;
  const Model model = random_model(network);
  for (const char* name : {"model.pt", "model.safetensors"}) {
    const Path path = scratch_folder() / name;
    export_model(model, {}, path);
    const Model read = read_model(path, {});
    EXPECT_EQ(read.tower->summary, model.tower->summary);
    EXPECT_EQ(read.weights.values, model.weights.values);
    EXPECT_EQ(read.weights.batches_tracked, 7);
    EXPECT_EQ(read.tower->image.framing, network.framing);
    EXPECT_EQ(read_model(path, {.centre_crop = 0, .filter = Filter::kLanczos}).tower->image.framing,
              (Framing{{13, 27}, 0, Filter::kLanczos, CropRounding::kDown}));
    EXPECT_THAT([&] { read_model(path, {.input_size = ImageSize{27, 13}}); }, fails_with("13 x 27", "fit 27 x 13"));
    EXPECT_THAT([&] { read_model(path, {.bgr = true}); }, fails_with("takes RGB", "--colour-order"));
  }
}

TEST(Import, RefusesAFilterThatItLacksUnlessAnotherIsGiven) {
  const Path path = scratch_folder() / "model.pt";
  write_torch_file(path, state_dict(random_model(network_of("iresnet", 16))), {{"filter", "hamming"}});
  EXPECT_THAT([&] { read_model(path, {}); }, fails_with("\"hamming\"", "--filter", "data.filter"));
  EXPECT_EQ(read_model(path, {.filter = Filter::kCubic}).tower->image.framing.filter, Filter::kCubic);
}

class InitialWeights : public testing::Test {
 protected:
  Deck deck(const Model& init, std::vector<std::string> overrides = {}) const {
    write_file(folder_ / "deck.toml",
               "[data]\ntrain = 'none'\n[train]\nbatch = 4\nmicro_batch = 4\nprecision = 'fp32'");
    overrides.push_back("backbone.init=" + saved(state_dict(init, "net.")).string());
    overrides.push_back("output=" + (folder_ / "run").string());
    return load_training_deck(folder_ / "deck.toml", overrides);
  }

  static Model fresh(const Deck& deck) { return random_model(describe_network(deck.backbone, deck.data.framing), 2); }
  static Model started(const Deck& deck) {
    return {tower_spec(deck), with_initial_weights(deck, *tower_spec(deck), fresh(deck).weights)};
  }

  Path folder_ = scratch_folder();
  Model face_ = random_model(network_of("adaface_ir", 16));
};

TEST_F(InitialWeights, DecideTheKeysThatTheDeckLeavesOut) {
  for (const auto& overrides : std::vector<std::vector<std::string>>{
           {}, {"backbone.arch=adaface_ir"}, {"backbone.widths=[8,16]", "backbone.depths=[2,1]"}}) {
    const Model model = started(deck(face_, overrides));
    EXPECT_EQ(model.tower->summary, "adaface_ir of widths [8, 16] and depths [2, 1], 24 dimensions, 16 x 16 RGB");
    EXPECT_EQ(model.weights.values, face_.weights.values);
  }
  EXPECT_TRUE(deck(face_, {"backbone.bgr=true"}).backbone.bgr);
  EXPECT_EQ(deck(random_model(network_of("vit", 18, {16}, {2})), {"backbone.drop_path=0.3"}).backbone.drop_path, 0.3);
}

TEST_F(InitialWeights, GiveTheirFramingButNotTheirCrop) {
  Network network = network_of("iresnet", {32, 16});
  const Model tall = random_model(network);
  EXPECT_THAT([&] { deck(tall); }, fails_with("not square", "data.size"));
  EXPECT_EQ(started(deck(tall, {"data.size=[32,16]"})).weights.values, tall.weights.values);

  network.framing = {{32, 16}, 0.5, Filter::kCubic, CropRounding::kDown};
  export_model(random_model(network), {}, folder_ / "tall.pt");
  const auto framing = [&](std::vector<std::string> keys) {
    keys.insert(keys.end(),
                {"backbone.init=" + (folder_ / "tall.pt").string(), "output=" + (folder_ / "run").string()});
    return load_training_deck(folder_ / "deck.toml", keys).data.framing;
  };
  EXPECT_EQ(framing({}), (Framing{{32, 16}, 0, Filter::kCubic, CropRounding::kDown}));
  EXPECT_EQ(framing({"data.filter=box", "data.size=30x15"}),
            (Framing{{30, 15}, 0, Filter::kArea, CropRounding::kDown}));
}

TEST_F(InitialWeights, LeaveNothingRandomUnlessAsked) {
  EXPECT_THAT([&] { started(deck(face_, {"backbone.embedding=10"})); },
              fails_with("backbone.init", "output_layer.3.bias is [24] in the file, and needs [10]", "init_partial"));
  EXPECT_THAT([&] { started(deck(face_, {"backbone.arch=resnet", "backbone.init_partial=true"})); },
              fails_with("missing: conv1.weight", "unexpected: body.0"));

  const Deck partial = deck(face_, {"backbone.embedding=10", "backbone.init_partial=true"});
  const Model model = started(partial);
  const Model random = fresh(partial);
  for (size_t i = 0; i < model.weights.values.size(); ++i) {
    const std::string& name = model.tower->entries[i].name;
    const bool resized = name.starts_with("output_layer.3") || name.starts_with("output_layer.4");
    EXPECT_EQ(model.weights.values[i], (resized ? random : face_).weights.values[i]) << name;
  }
}

TEST_F(InitialWeights, GiveAResNetsLastLayerUpToASoftmaxHead) {
  const Model resnet = random_model(network_of("resnet", 32));
  EXPECT_EQ(started(deck(resnet)).weights.values, resnet.weights.values);
  const Model pooled = started(deck(resnet, {"head.margin=softmax"}));
  EXPECT_EQ(pooled.tower->dimensions, 16);
  EXPECT_EQ(pooled.weights.values, std::vector(resnet.weights.values.begin(), resnet.weights.values.end() - 2));
}

TEST_F(InitialWeights, StayFrozenForTheFirstSteps) {
  const Deck frozen = deck(face_, {"backbone.freeze_steps=2"});
  const auto ranks = make_collectives(world(), device());
  StepInputs inputs(device());
  Replica replica(frozen, *tower_spec(frozen), {0, 4}, 4, device(), *ranks, inputs);
  replica.tower().parameters.load(started(frozen).weights);
  std::vector<uint8_t> images(4 * 16 * 16 * 3);
  for (size_t i = 0; i < images.size(); ++i) images[i] = Random(1, "images").bits(i);
  const Batch batch{{{kPixels, host_buffer(images, 16 * 16 * 3)}}};
  const Array evaluated(device(), DType::kFloat32, 4, 24);
  const Array embeddings(device(), DType::kFloat32, 4, 24);
  const Array squared_norm = to_device(device(), std::vector<float>{-1});
  replica.tower().embed({{{kPixels, to_device(device(), images, 16 * 16 * 3)}}}, evaluated);
  for (int64_t step = 1; step <= 3; ++step) {
    inputs.set({.step = step, .lr = 0.1});
    replica.begin_step(batch);
    replica.forward(0, embeddings);
    replica.backward(0, evaluated, true);
    replica.reduce_gradients(squared_norm);
    replica.update();
    EXPECT_EQ(to_vector<float>(embeddings) == to_vector<float>(evaluated), step <= 2) << step;
    EXPECT_EQ(replica.tower().parameters.to_host().values == face_.weights.values, step <= 2) << step;
    EXPECT_EQ(to_vector<float>(squared_norm)[0] == 0, step <= 2) << step;
  }
}

TEST(InitialWeightsKeys, NeedAFile) {
  EXPECT_THAT([] { parse_deck("data.train = 'x'\nbackbone.freeze_steps = 5", "a.toml"); },
              fails_with("backbone.freeze_steps", "Set backbone.init"));
}

}  // namespace
}  // namespace throng::test
