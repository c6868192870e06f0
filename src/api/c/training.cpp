#include "api/c/border.hpp"
#include "api/c/options.hpp"
#include "syclone/trainer.hpp"

using namespace syclone;
using namespace syclone::c;

struct SycloneTrainer {
  Trainer trainer;
};

namespace {

Optimizer read_optimizer(Options& list) {
  std::string name = "adamw";
  list.read("optimizer", name);
  require(name == "adamw" || name == "sgd", "optimizer is '", name, "': expected adamw or sgd");
  const auto with_rates = [&](auto optimizer) {
    list.read("lr", optimizer.lr);
    list.read("weight_decay", optimizer.weight_decay);
    return optimizer;
  };
  if (name == "sgd") {
    SGD sgd = with_rates(SGD{});
    list.read("momentum", sgd.momentum);
    list.read("nesterov", sgd.nesterov);
    return sgd;
  }
  AdamW adamw = with_rates(AdamW{});
  list.read("beta1", adamw.beta1);
  list.read("beta2", adamw.beta2);
  list.read("eps", adamw.eps);
  return adamw;
}

Batch given_batch(const SycloneFeed* feeds, std::size_t count, const SycloneValue* labels) {
  return {given_tensors(feeds, count),
          labels == nullptr ? std::nullopt : std::optional(given_tensor(labels, "labels"))};
}

}  // namespace

SycloneStatus syclone_trainer_create(const SycloneModel* model, const char* const* options,
                                     SycloneTrainer** trainer) {
  return create(trainer, [&] {
    Options list(options);
    TrainerOptions chosen{.optimizer = read_optimizer(list), .session = list.read_session()};
    list.read("loss", chosen.loss);
    list.read("output", chosen.output);
    list.read("class_axis", chosen.class_axis);
    list.read("clip_norm", chosen.clip_norm);
    list.read("accumulate", chosen.accumulate);
    list.read("seed", chosen.seed);
    list.read("batch_statistics", chosen.batch_statistics);
    list.read("distributed", chosen.distributed);
    list.read("memory_limit", chosen.memory_limit);
    list.read("frozen", chosen.frozen);
    list.read("trainable", chosen.trainable);
    list.finish();
    return Trainer(given(model, "model").graph, chosen);
  });
}

SycloneStatus syclone_trainer_step(SycloneTrainer* trainer, const SycloneFeed* feeds,
                                   size_t feed_count, const SycloneValue* labels, double* loss) {
  return guarded([&] {
    double& result = given(loss, "loss");
    result = given(trainer, "trainer").trainer.step(given_batch(feeds, feed_count, labels));
  });
}

SycloneStatus syclone_trainer_evaluate(SycloneTrainer* trainer, const SycloneFeed* feeds,
                                       size_t feed_count, const SycloneValue* labels,
                                       double* loss) {
  return guarded([&] {
    given(loss, "loss") =
        given(trainer, "trainer").trainer.evaluate(given_batch(feeds, feed_count, labels)).loss;
  });
}

SycloneStatus syclone_trainer_save(const SycloneTrainer* trainer, const char* path) {
  return guarded([&] { given(trainer, "trainer").trainer.save(given_text(path, "path")); });
}

SycloneStatus syclone_trainer_save_checkpoint(const SycloneTrainer* trainer, const char* path) {
  return guarded(
      [&] { given(trainer, "trainer").trainer.save_checkpoint(given_text(path, "path")); });
}

SycloneStatus syclone_trainer_load_checkpoint(SycloneTrainer* trainer, const char* path) {
  return guarded(
      [&] { given(trainer, "trainer").trainer.load_checkpoint(given_text(path, "path")); });
}

void syclone_trainer_destroy(SycloneTrainer* trainer) { delete trainer; }
