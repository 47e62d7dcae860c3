---
# GLM-5 in NVIDIA's NVFP4 safetensors, through vLLM's own loader, for eight GPUs of 96 GB. Not run.
extends: glm-5-q4

source:
  repository: nvidia/GLM-5-NVFP4
  revision: main
  size_gib: 410
