// A CUDA device that lives in main memory, for a libtorch that has no CUDA. Preload it into the program, and
// `--device cuda` takes every branch that it would take on a GPU. Each operation runs on the CPU's kernel, after a
// check that refuses what a GPU refuses: tensors of two devices in one operation, a product of integer matrices, and
// more memory than there is. A program that reads the device's memory through a pointer crashes.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/FakeGuardImpl.h>
#include <torch/library.h>

#include <set>

namespace {

const at::Device GPU(at::kCUDA, 0);

// Maps an address to one that no process can read, and back.
void* flipped(const void* address) {
  return address ? reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(address) ^ uintptr_t{1} << 62) : nullptr;
}

struct Memory final : c10::DeviceAllocator {
  static inline std::atomic<size_t> used = 0;
  const size_t total = atof(getenv("SIMULATED_GPU_BYTES") ?: "8e9");

  at::DataPtr allocate(size_t bytes) override {
    TORCH_CHECK(used + bytes <= total, "CUDA out of memory");
    used += bytes;
    auto* block = new std::pair(c10::GetCPUAllocator()->allocate(bytes), bytes);
    // New memory on a GPU holds whatever was there before. These bytes are NaN in every float format.
    if (bytes) memset(block->first.get(), 0xff, bytes);
    auto release = [](void* context) {
      used -= static_cast<decltype(block)>(context)->second;
      delete static_cast<decltype(block)>(context);
    };
    return {flipped(block->first.get()), block, release, GPU};
  }
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex) override { return {total - used, total}; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    memcpy(flipped(to), flipped(from), bytes);
  }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex) override { return {}; }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override {}
  void recordStream(const at::DataPtr&, c10::Stream) override {}
  void resetAccumulatedStats(c10::DeviceIndex) override {}
  void resetPeakStats(c10::DeviceIndex) override {}
}& memory = *new Memory;

struct Hooks final : at::CUDAHooksInterface {
  explicit Hooks(at::CUDAHooksArgs) {}
  void init() const override {}
  bool hasCUDA() const override { return true; }
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  at::DeviceIndex deviceCount() const override { return 1; }
  int getNumGPUs() const override { return 1; }
  bool hasPrimaryContext(at::DeviceIndex) const override { return true; }
  at::Allocator* getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
  const at::Generator& getDefaultGenerator(at::DeviceIndex) const override {
    return at::detail::getDefaultCPUGenerator();
  }
};

// The same memory as a tensor of the CPU.
at::Tensor on_host(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  auto options = tensor.options().device(at::kCPU);
  return at::from_blob(flipped(tensor.data_ptr()), tensor.sizes(), tensor.strides(), options);
}

at::Tensor empty(at::IntArrayRef size, std::optional<at::ScalarType> kind, std::optional<at::Layout>,
                 std::optional<at::Device>, std::optional<bool>, std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(size, &memory, c10::DispatchKeySet(c10::DispatchKey::CUDA),
                                   c10::dtype_or_default(kind), format);
}

at::Tensor empty_strided(at::IntArrayRef size, at::IntArrayRef stride, std::optional<at::ScalarType> kind,
                         std::optional<at::Layout>, std::optional<at::Device>, std::optional<bool>) {
  // A planted fault: the move to the GPU with this number, from 1, does nothing, as if the program had forgotten it.
  static std::atomic<int> until_fault = atoi(getenv("SIMULATED_GPU_FORGETS_MOVE") ?: "0");
  if (--until_fault == 0) return at::detail::empty_strided_cpu(size, stride, c10::dtype_or_default(kind));
  return at::detail::empty_strided_generic(size, stride, &memory, c10::DispatchKeySet(c10::DispatchKey::CUDA),
                                           c10::dtype_or_default(kind));
}

at::Tensor& copy(at::Tensor& to, const at::Tensor& from, bool) {
  on_host(to).copy_(on_host(from));
  return to;
}

// An output of another size is one that has yet to be written, so its values need not be kept.
at::Tensor resize_and_copy(const at::Tensor& from, const at::Tensor& to) {
  if (to.sizes() != from.sizes()) {
    to.unsafeGetTensorImpl()->shallow_copy_from(to.new_empty(from.sizes()).getIntrusivePtr());
  }
  on_host(to).copy_(on_host(from));
  return to;
}

// A GPU takes two kinds of tensor from the CPU: single numbers that it only reads, and the indices of advanced indexing.
void check_and_run(const c10::OperatorHandle& operation, torch::jit::Stack* stack) {
  const auto& arguments = operation.schema().arguments();
  static const std::set<std::string> products = {"aten::mm", "aten::bmm", "aten::addmm", "aten::baddbmm",
                                                 "aten::addmv", "aten::addmv_", "aten::dot"};
  const auto& name = operation.schema().name();
  auto values = torch::jit::last(*stack, arguments.size());
  for (size_t index = 0; index < arguments.size(); ++index) {
    auto check = [&](const at::Tensor& tensor) {
      if (!tensor.defined()) return;
      const auto* alias = arguments[index].alias_info();
      TORCH_CHECK(!tensor.is_cpu() || (tensor.dim() == 0 && !(alias && alias->isWrite())),
                  "Expected all tensors to be on the same device, but `", arguments[index].name(), "` of ", name,
                  " is on the CPU");
      TORCH_CHECK(tensor.is_floating_point() || !products.count(name), name, " is not implemented for integers");
    };
    if (values[index].isTensor()) check(values[index].toTensor());
    if (values[index].isTensorList()) {
      for (const auto& tensor : values[index].toTensorVector()) check(tensor);
    }
  }
  at::native::cpu_fallback(operation, stack, /*error_on_views=*/true);
}

}  // namespace

namespace at {
REGISTER_ALLOCATOR(kCUDA, &memory)
C10_REGISTER_GUARD_IMPL(CUDA, c10::impl::FakeGuardImpl<kCUDA>);
C10_REGISTER_CLASS(CUDAHooksRegistry, CUDAHooks, Hooks)
}  // namespace at

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("copy_", copy);
  library.impl("_copy_from_and_resize", resize_and_copy);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("unfold", at::native::unfold);
}

TORCH_LIBRARY_IMPL(_, CUDA, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&check_and_run>());
}
