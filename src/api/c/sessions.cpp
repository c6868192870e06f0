// Models, sessions and states.
#include "api/c/border.hpp"
#include "api/c/options.hpp"

using namespace syclone;
using namespace syclone::c;

struct SycloneSession {
  Session session;
};

struct SycloneState {
  State state;
};

SycloneModel::Ports::Ports(std::vector<TensorInfo> given) : infos(std::move(given)) {
  shapes.reserve(infos.size());
  for (const TensorInfo& info : infos) {
    Shape& shape = shapes.emplace_back();
    for (const auto& extent : info.shape)
      shape.push_back(extent.index() == 0 ? std::get<0>(extent) : -1);
    list.push_back({info.name.c_str(),
                    info.key_dtype     ? SYCLONE_MAP
                    : info.is_sequence ? SYCLONE_SEQUENCE
                                       : SYCLONE_TENSOR,
                    static_cast<int>(info.dtype),
                    info.has_shape ? static_cast<int>(shape.size()) : -1, shape.data()});
  }
}

namespace {

SycloneStatus list_ports(const SycloneModel* model, SycloneModel::Ports SycloneModel::* which,
                         const SyclonePort** ports, size_t* count) {
  return guarded([&] {
    const std::vector<SyclonePort>& list = (given(model, "model").*which).list;
    std::tie(given(ports, "ports"), given(count, "count")) = std::pair(list.data(), list.size());
  });
}

}  // namespace

SycloneStatus syclone_model_load(const char* path, SycloneModel** model) {
  return create(model, [&] { return Graph::load(given_text(path, "path")); });
}

SycloneStatus syclone_model_parse(const void* bytes, size_t size, SycloneModel** model) {
  return create(model, [&] {
    return Graph::parse(given_list(static_cast<const std::byte*>(bytes), size, "bytes"));
  });
}

SycloneStatus syclone_model_inputs(const SycloneModel* model, const SyclonePort** ports,
                                   size_t* count) {
  return list_ports(model, &SycloneModel::inputs, ports, count);
}

SycloneStatus syclone_model_outputs(const SycloneModel* model, const SyclonePort** ports,
                                    size_t* count) {
  return list_ports(model, &SycloneModel::outputs, ports, count);
}

void syclone_model_destroy(SycloneModel* model) { delete model; }

SycloneStatus syclone_session_create(const SycloneModel* model, const char* const* options,
                                     SycloneSession** session) {
  return create(session, [&] {
    Options list(options);
    const SessionOptions chosen = list.read_session();
    list.finish();
    return Session(given(model, "model").graph, chosen);
  });
}

SycloneStatus syclone_session_run(const SycloneSession* session, const SycloneFeed* feeds,
                                  size_t feed_count, SycloneState* state, const char* const* names,
                                  size_t count, SycloneValue** results) {
  return guarded([&] {
    const Session& runner = given(session, "session").session;
    require<InputError>(count > 0 && (names != nullptr || count <= runner.outputs().size()),
                        "count is ", count, ", and the model has ", runner.outputs().size(),
                        " outputs");
    std::vector<std::string> wanted;
    std::vector<std::unique_ptr<SycloneValue>>
        values;  // First, as a state must not move on in a failed call.
    for (std::size_t index = 0; index < given_list(results, count, "results").size(); ++index) {
      wanted.push_back(names == nullptr ? runner.outputs()[index].name
                                        : given_text(names[index], "names"));
      values.push_back(std::make_unique<SycloneValue>());
    }
    RunOptions options;
    if (state != nullptr) options.state = state->state;
    for (auto value = values.begin();
         Datum& result : runner.run_data(wanted, given_feeds(feeds, feed_count), options)) {
      (*value)->datum = std::move(result);
      *results++ = value++->release();
    }
  });
}

void syclone_session_destroy(SycloneSession* session) { delete session; }

SycloneStatus syclone_state_create(const SycloneSession* session, const char* const* outputs,
                                   const char* const* inputs, size_t count, SycloneState** state) {
  return create(state, [&] {
    std::map<std::string, std::string> links;
    for (auto input = given_list(inputs, count, "inputs").begin();
         const char* output : given_list(outputs, count, "outputs")) {
      const std::string name = given_text(output, "outputs");
      require<InputError>(links.emplace(name, given_text(*input++, "inputs")).second, "output '",
                          name, "' is named twice");
    }
    return given(session, "session").session.state(links);
  });
}

SycloneStatus syclone_state_reset(SycloneState* state) {
  return guarded([&] { given(state, "state").state.reset(); });
}

SycloneStatus syclone_state_rewind(SycloneState* state, int64_t count) {
  return guarded([&] { given(state, "state").state.rewind(count); });
}

void syclone_state_destroy(SycloneState* state) { delete state; }
