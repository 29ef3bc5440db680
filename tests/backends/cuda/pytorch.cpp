// Makes a build of PyTorch for the CPU believe in two GPUs, so that autograd accepts their tensors.
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

using c10::Device, c10::DeviceIndex, c10::DeviceType, c10::Stream;

namespace {
thread_local DeviceIndex current;
thread_local c10::StreamId streams[2];

struct Guard : c10::impl::NoOpDeviceGuardImpl<DeviceType::CUDA> {
  DeviceIndex deviceCount() const noexcept override { return 2; }
  Device getDevice() const override { return {DeviceType::CUDA, current}; }
  void setDevice(Device device) const override { current = device.index(); }
  void uncheckedSetDevice(Device device) const noexcept override { current = device.index(); }
  Device exchangeDevice(Device device) const override {
    return {DeviceType::CUDA, std::exchange(current, device.index())};
  }
  Stream getStream(Device device) const noexcept override {
    return Stream(Stream::UNSAFE, device, streams[device.index()]);
  }
  Stream exchangeStream(Stream stream) const noexcept override {
    return Stream(Stream::UNSAFE, stream.device(), std::exchange(streams[stream.device_index()], stream.id()));
  }
  void record(void**, const Stream&, DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const Stream&) const override {}
};
}  // namespace

C10_REGISTER_GUARD_IMPL(CUDA, Guard);

namespace at {
struct CUDAHooks : CUDAHooksInterface {
  CUDAHooks(CUDAHooksArgs) {}
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
};
REGISTER_CUDA_HOOKS(CUDAHooks);
}  // namespace at

// This thread's own, as in PyTorch.
extern "C" DeviceIndex* current_gpu() { return &current; }
extern "C" c10::StreamId* current_stream(int gpu) { return streams + gpu; }
