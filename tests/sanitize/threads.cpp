// Eight threads on one session of each given model, with changing shapes, for ThreadSanitizer.
#include <cstring>
#include <iostream>
#include <thread>

#include "feeds.hpp"

namespace {

bool has_same_bits(const syclone::Tensor& a, const syclone::Tensor& b) {
  return a.shape() == b.shape() && std::memcmp(a.data(), b.data(), a.bytes()) == 0;
}

void share_session(const char* path) {
  const syclone::Graph graph = syclone::Graph::load(path);
  const syclone::Session shared(graph, {.device = "cpu", .threads = 3});
  std::vector<std::jthread> threads(8);
  for (int number = 0; std::jthread& thread : threads) {
    thread = std::jthread([&, own_number = number++] {
      const syclone::Session own(graph, {.device = "cpu", .threads = 3});
      for (int round = 0; round < 24; ++round) {
        const auto feeds = make_feeds(shared, 1 + (own_number * 11 + round) % 80, 1e9);
        if (!has_same_bits(tensors_in(shared.run_data({}, feeds).front()).front(),
                           tensors_in(own.run_data({}, feeds).front()).front())) {
          throw syclone::Error("a shared session gave another result");
        }
      }
    });
  }
}

}  // namespace

int main(int count, char** arguments) try {
  for (int index = 1; index < count; ++index) share_session(arguments[index]);
  std::cout << count - 1 << " models ran\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
