// The two things that we need of libtorch and tch does not bind. Each returns null, or the message of an error.

#include <ATen/Context.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <torch/csrc/autograd/functions/utils.h>

namespace {

// Autograd's own node for a product would keep the widened matrix, and so a whole f32 copy of the model.
struct WidenedProductBackward final : torch::autograd::Node {
  at::Tensor weight;
  int64_t block_rows;

  torch::autograd::variable_list apply(torch::autograd::variable_list&& gradients) override {
    if (!gradients[0].defined()) return {at::Tensor()};
    auto shape = gradients[0].sizes().vec();
    shape.back() = weight.size(1);
    auto slopes = gradients[0].reshape({-1, weight.size(0)});
    auto sum = slopes.new_zeros({slopes.size(0), weight.size(1)});
    for (int64_t first = 0; first < weight.size(0); first += block_rows) {
      auto block = weight.slice(0, first, first + block_rows).to(slopes.scalar_type());
      sum.addmm_(slopes.slice(1, first, first + block_rows), block);
    }
    return {sum.view(shape)};
  }
};

template <typename Work>
const char* error_of(Work work) {
  thread_local char message[512];
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    snprintf(message, sizeof message, "%s", error.what());
    return message;
  }
}

}  // namespace

extern "C" const char* lego_record_widened_product(const at::Tensor* product, const at::Tensor* x,
                                                   const at::Tensor* weight, int64_t block_rows) {
  return error_of([&] {
    if (!torch::autograd::compute_requires_grad(*x)) return;
    std::shared_ptr<WidenedProductBackward> node(new WidenedProductBackward, torch::autograd::deleteNode);
    node->weight = *weight;
    node->block_rows = block_rows;
    node->set_next_edges(torch::autograd::collect_next_edges(*x));
    torch::autograd::set_history(*product, node);
  });
}

// What libtorch has reserved and is not using is free too.
extern "C" const char* lego_free_gpu_memory(int64_t index, uint64_t* bytes) {
  return error_of([&] {
    at::globalContext().lazyInitDevice(at::kCUDA);
    auto* allocator = c10::getDeviceAllocator(at::kCUDA);
    auto statistics = allocator->getDeviceStats(index);
    auto unused = statistics.reserved_bytes[0].current - statistics.allocated_bytes[0].current;
    *bytes = allocator->getMemoryInfo(index).first + unused;
  });
}
