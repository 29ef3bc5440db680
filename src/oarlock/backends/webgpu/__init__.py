"""The WebGPU back end: WGSL, run through `wgpu` on Metal or Vulkan."""
