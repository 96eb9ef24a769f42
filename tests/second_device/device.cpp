// A second device for torch. Its memory is the host's and its kernels are the CPU's, but it keeps CUDA's rules.
#include <ATen/EmptyTensor.h>
#include <ATen/autocast_mode.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

using namespace at;

namespace {

const Device DEVICE(kPrivateUse1, 0);

// Python hears of each operator: its name, and then a word for each tensor and for a copy that does not block.
using Listener = void (*)(const char*);
Listener listener = nullptr;

void announce(const std::string& line) {
  if (listener) listener(line.c_str());
}

// ---- What torch asks of any device

struct Memory : Allocator {
  DataPtr allocate(size_t bytes) override {
    DataPtr memory = c10::GetCPUAllocator()->allocate(bytes);
    memory.unsafe_set_device(DEVICE);
    return memory;
  }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }
} memory;

// There is one device with one stream, and all work is done at once.
struct Guard : c10::impl::NoOpDeviceGuardImpl<kPrivateUse1> {
  Device getDevice() const override { return DEVICE; }
  Device exchangeDevice(Device) const override { return DEVICE; }
  Stream getStream(Device) const noexcept override { return Stream(Stream::DEFAULT, DEVICE); }
  Stream getDefaultStream(Device) const override { return getStream(DEVICE); }
  Stream exchangeStream(Stream) const noexcept override { return getStream(DEVICE); }
  void record(void** event, const Stream&, DeviceIndex, c10::EventFlag) const override { *event = &memory; }
  void block(void*, const Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  void synchronizeEvent(void*) const override { announce("synchronize_event"); }
};
C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

struct Hooks : PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  Allocator* getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
};

// ---- The same memory, seen from the host or from the device

DataPtr borrow(const Storage& owner, Device device) {
  auto release = [](void* held) { delete static_cast<Storage*>(held); };
  return {owner.mutable_data(), new Storage(owner), release, device};
}

Storage seen_from(Device device, const Storage& owner) {
  Allocator* allocator = device.is_cpu() ? c10::GetCPUAllocator() : &memory;
  return Storage({}, owner.nbytes(), borrow(owner, device), allocator, /*resizable=*/true);
}

void take_shape(const Tensor& tensor, const Tensor& like) {
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides(), like.storage_offset());
}

Tensor tensor_over(Storage storage, const Tensor& like) {
  DispatchKeySet keys(storage.device().is_cpu() ? DispatchKey::CPU : DispatchKey::PrivateUse1);
  Tensor tensor = at::detail::make_tensor<TensorImpl>(std::move(storage), keys, like.dtype());
  take_shape(tensor, like);
  tensor._set_conj(like.is_conj());
  tensor._set_neg(like.is_neg());
  return tensor;
}

// The arguments of one call, each beside its twin on the host.
class Twins {
 public:
  Tensor to_host(const Tensor& ours) {
    auto is_its_storage = [&](auto& pair) { return pair.first.is_alias_of(ours.storage()); };
    auto known = std::find_if(storages.begin(), storages.end(), is_its_storage);
    if (known == storages.end()) known = storages.emplace(known, ours.storage(), seen_from(kCPU, ours.storage()));
    return tensors.emplace_back(ours, tensor_over(known->second, ours)).second;
  }

  // A kernel may have resized its `out` argument.
  void follow_resizes() {
    for (auto& [ours, host] : storages) {
      if (ours.data() == host.data()) continue;
      ours.set_data_ptr_noswap(borrow(host, DEVICE));
      ours.set_nbytes(host.nbytes());
    }
    for (auto& [ours, host] : tensors)
      if (ours.sizes() != host.sizes() || ours.strides() != host.strides()) take_shape(ours, host);
  }

  // The result as an argument or a view of one, if it is either.
  std::optional<Tensor> argument_for(const Tensor& result) const {
    for (auto& [ours, host] : tensors)
      if (result.is_same(host)) return ours;
    for (auto& [ours, host] : storages)
      if (result.storage().is_alias_of(host)) return tensor_over(ours, result);
    return std::nullopt;
  }

 private:
  std::vector<std::pair<Storage, Storage>> storages;
  std::vector<std::pair<Tensor, Tensor>> tensors;
};

// ---- Every operator

template <class Function>
IValue map_tensors(const IValue& value, Function function) {
  if (value.isTensor()) return value.toTensor().defined() ? IValue(function(value.toTensor())) : value;
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const IValue& each : value.toListRef()) list.push_back(map_tensors(each, function));
  return list;
}

// Such as " device,Float,channels_last,4096". The last part is its size in bytes, without any expanded axes.
std::string describe(const Tensor& tensor) {
  bool has_channels = tensor.dim() == 4 && tensor.size(1) > 1 && tensor.size(2) * tensor.size(3) > 1;
  std::string layout = !has_channels ? "any" : tensor.stride(1) == 1 ? "channels_last" : "channels_first";
  int64_t bytes = tensor.element_size();
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) bytes *= tensor.stride(axis) ? tensor.size(axis) : 1;
  std::string place = tensor.is_cpu() ? " host," : " device,";
  return place + toString(tensor.scalar_type()) + "," + layout + "," + std::to_string(bytes);
}

// CUDA takes a tensor from the host only as a number that it reads, as indices, or in a copy.
void check_host_tensor(const Tensor& tensor, const c10::Argument& argument, const std::string& name) {
  bool is_written = argument.alias_info() && argument.alias_info()->isWrite();
  bool is_allowed = (tensor.dim() == 0 && !is_written) || argument.name() == "indices" || name == "copy_";
  TORCH_CHECK(is_allowed, "Expected all tensors to be on the same device, but ", argument.name(), " of ", name,
              " is on the CPU");
}

void run_on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto& schema = op.schema();
  const std::string name = schema.name().substr(schema.name().find("::") + 2);
  const DispatchKeySet cpu(DispatchKey::CPU);
  if (name == "set_" && stack->size() == 1) {  // The CPU's kernel would give it the CPU's memory.
    const Tensor& tensor = stack->back().toTensor();
    tensor.set_(at::empty({0}, tensor.options()));
    return;
  }
  if (name == "set_") return op.redispatchBoxed(cpu, stack);  // It touches no data.

  Twins twins;
  std::string line = name;
  auto value = stack->end() - schema.arguments().size();
  for (const auto& argument : schema.arguments()) {
    TORCH_CHECK(!value->isGenerator(), "Expected a device generator but found a CPU one, in ", name);
    if (value->isDevice()) *value = Device(kCPU);
    if (argument.name() == "non_blocking" && value->toBool()) line += " non_blocking";
    *value = map_tensors(*value, [&](const Tensor& tensor) {
      if (listener) line += describe(tensor);
      if (!tensor.is_cpu()) return twins.to_host(tensor);
      check_host_tensor(tensor, argument, name);
      return tensor;
    });
    ++value;
  }

  op.redispatchBoxed(cpu, stack);
  twins.follow_resizes();

  bool is_padding = name.find("tion_pad") != name.npos;  // CUDA's reflection and replication forget channels_last.
  for (auto result = stack->end() - schema.returns().size(); result != stack->end(); ++result)
    *result = map_tensors(*result, [&](const Tensor& tensor) {
      if (auto argument = twins.argument_for(tensor)) return *argument;
      if (name == "copy_") return tensor;
      Tensor fresh = is_padding ? tensor.contiguous() : tensor;
      if (listener) line += describe(fresh).replace(1, 4, "result");
      return tensor_over(seen_from(DEVICE, fresh.storage()), fresh);
    });
  announce(line);
}

// Torch composes the others from these, as it does for CUDA.
bool needs_a_kernel(const c10::OperatorName& op) {
  const std::string& name = op.name;
  return name == "aten::convolution" || name == "aten::convolution_backward" || name == "aten::copy_" ||
         name.starts_with("aten::_foreach_") ||
         c10::Dispatcher::singleton().findOp(op)->hasKernelForDispatchKey(DispatchKey::CPU);
}

}  // namespace

extern "C" void set_listener(Listener function) { listener = function; }

extern "C" void install() {
  struct : c10::WarningHandler {
    void process(const c10::Warning&) override {}
  } silence;  // Torch would warn that its own kernels for c10d are replaced.
  c10::WarningUtils::WarningHandlerGuard quietly(&silence);
  c10::SetAllocator(kPrivateUse1, &memory);
  RegisterPrivateUse1HooksInterface(new Hooks);
  for (std::string space : {"aten", "c10d"}) {  // With c10d, gloo carries this device's tensors.
    auto* library = new torch::Library(torch::Library::IMPL, space, DispatchKey::PrivateUse1, __FILE__, __LINE__);
    for (const auto& op : c10::Dispatcher::singleton().getAllOpNames())
      if (op.getNamespace() == space && needs_a_kernel(op))
        library->impl(toString(op).c_str(), torch::CppFunction::makeFromBoxedFunction<&run_on_host>());
  }
}

// ---- Autocast follows CUDA's lists, which differ from the CPU's.

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, m) { m.fallback(torch::CppFunction::makeFallthrough()); }

TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, m) {
#define IN_HALF(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, lower_precision_fp)
#define IN_FLOAT(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, fp32)
#define SUMMED_IN_FLOAT(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, fp32_set_opt_dtype)
#define IN_THE_WIDEST(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, promote)
  AT_FORALL_LOWER_PRECISION_FP(IN_HALF)
  AT_FORALL_FP32(IN_FLOAT)
  AT_FORALL_FP32_SET_OPT_DTYPE(SUMMED_IN_FLOAT)
  AT_FORALL_PROMOTE(IN_THE_WIDEST)
}
