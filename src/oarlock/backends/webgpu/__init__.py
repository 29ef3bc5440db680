"""The WebGPU back end: WGSL, run through `wgpu` on Metal, Vulkan or Direct3D."""
