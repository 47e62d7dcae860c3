---
# GLM-5.1 in Unsloth's UD-Q4_K_XL, for eight GPUs of 96 GB. Not run.
extends: glm-5-q4

source:
  repository: unsloth/GLM-5.1-GGUF
  revision: main
  files: [UD-Q4_K_XL/*.gguf]
  size_gib: 435 # an estimate, from GLM-5.2's build of as many shards

config_source:
  repository: zai-org/GLM-5.1
  revision: main
