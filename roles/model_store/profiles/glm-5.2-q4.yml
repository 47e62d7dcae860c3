---
# GLM-5.2 in Unsloth's UD-Q4_K_XL, for eight GPUs of 96 GB. Not run.
extends: glm-5-q4

source:
  repository: unsloth/GLM-5.2-GGUF
  revision: main
  files: [UD-Q4_K_XL/*.gguf]
  size_gib: 435

# The GGUF may not say which layers have an indexer of their own.
config_source:
  repository: zai-org/GLM-5.2
  revision: main
